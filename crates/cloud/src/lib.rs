//! What the controller needs of AWS, and the pure half of talking to it.
//!
//! A launch takes three steps, so that a crash between any two loses nothing: [`LaunchSpec::new`] chooses what to ask
//! for, [`Cloud::prepare`] turns that into a [`LaunchRequest`] for the caller to record, and [`Cloud::launch`] sends it.

#![warn(clippy::disallowed_methods)]

mod batches;
mod discovery;
mod error;
mod instance;
mod interruption;
mod request;
mod spec;
mod validation;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tenon_api::{
    EC2NodeClass,
    ec2nodeclass::{Ami, PlacementGroupSelector, SecurityGroup},
};
use tenon_catalog::{InstanceFacts, PlacementGroup, ZonalPrices};
use tenon_metrics::Metrics;
use tenon_model::Price;

pub use self::{batches::*, discovery::*, error::*, instance::*, interruption::*, request::*, spec::*, validation::*};

pub type CloudResult<T> = Result<T, CloudError>;

/// A number that stands for a value's JSON, the same in every release.
pub fn digest(value: &impl Serialize) -> u64 {
    let hash = Sha256::digest(serde_json::to_vec(value).unwrap_or_default());
    hash.iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Everything that the controller asks of AWS.
///
/// A listing is complete or an error, never partial, and holds only instances with this cluster's tags.
pub trait Cloud: Instances + Offers + Classes + Interruptions {}

impl<T: Instances + Offers + Classes + Interruptions> Cloud for T {}

/// Launching, finding and ending instances. EC2 may not know a new instance for a while.
#[async_trait]
pub trait Instances: Send + Sync {
    /// Says where to [record](record_batch) the look-ups and terminations that are merged.
    fn report_to(&self, metrics: &Arc<Metrics>);

    /// Makes the launch templates for `count` equal instances, and picks subnets. Launches nothing.
    /// `token` is unique to this launch, and at most 64 ASCII characters.
    async fn prepare(&self, spec: &LaunchSpec, token: &str, count: u32) -> CloudResult<LaunchRequest>;

    /// Sends a request. Sending it again gives the same instances, and the same failures.
    /// After an error that is not [final](CloudError::is_final), instances may exist.
    async fn launch(&self, request: &LaunchRequest) -> CloudResult<LaunchOutcome>;

    /// The instances that a token has launched, ended ones included.
    async fn launched_with(&self, token: &str) -> CloudResult<Vec<Instance>>;

    /// All instances that have not ended.
    async fn instances(&self) -> CloudResult<Vec<Instance>>;

    /// One instance in any state, even if it has lost the tags that listings go by.
    /// `None` if EC2 does not know it, or if its tags give it to another cluster.
    async fn instance(&self, id: &str) -> CloudResult<Option<Instance>>;

    /// An instance's status checks, or `None` if EC2 does not know it.
    async fn health(&self, id: &str) -> CloudResult<Option<Health>>;

    /// Asks for an instance to end. One that EC2 does not know gives [`ErrorKind::NotFound`].
    async fn terminate(&self, id: &str) -> CloudResult<()>;

    /// Asks for an instance to restart. It keeps its capacity and its disks, and stays `running` throughout.
    /// Karpenter 1.14's IAM policy does not allow this, which gives [`ErrorKind::Unauthorized`].
    async fn reboot(&self, id: &str) -> CloudResult<()>;

    /// Tags an instance with its NodeClaim, and with its node's name unless it has a `Name`.
    async fn tag(&self, instance: &Instance, node_claim: &str, node: &str) -> CloudResult<()>;

    /// Deletes the cluster's launch templates that have not been used lately and are not in `keep`. Returns how many.
    async fn sweep_templates(&self, keep: &BTreeSet<String>) -> CloudResult<usize>;
}

/// What the region sells.
#[async_trait]
pub trait Offers: Send + Sync {
    fn region(&self) -> &str;

    async fn instance_types(&self) -> CloudResult<Vec<InstanceFacts>>;

    /// The zones that offer each type.
    async fn offered_zones(&self) -> CloudResult<BTreeMap<String, BTreeSet<String>>>;

    /// The ids of the zones that the cluster has been shifted away from, or `None` if shifts are not followed.
    async fn shifted_zones(&self) -> CloudResult<Option<BTreeSet<String>>>;

    /// By type. Empty where the price list is out of reach by design, as in an isolated VPC.
    async fn on_demand_prices(&self) -> CloudResult<BTreeMap<String, Price>>;

    async fn spot_prices(&self) -> CloudResult<ZonalPrices>;
}

/// The resources behind a node class.
#[async_trait]
pub trait Classes: Send + Sync {
    async fn subnets(&self, class: &EC2NodeClass) -> CloudResult<Vec<FoundSubnet>>;

    async fn security_groups(&self, class: &EC2NodeClass) -> CloudResult<Vec<SecurityGroup>>;

    /// The best image for each set of requirements, newest first.
    async fn images(&self, class: &EC2NodeClass, kubernetes: KubernetesVersion) -> CloudResult<Vec<Ami>>;

    /// Those that are active.
    async fn reservations(&self, class: &EC2NodeClass) -> CloudResult<Vec<FoundReservation>>;

    async fn placement_group(&self, selector: &PlacementGroupSelector) -> CloudResult<Option<PlacementGroup>>;

    /// The name of a profile that holds `role`: the one in the class's status if it still does, else one made now.
    async fn ensure_instance_profile(&self, class: &EC2NodeClass, role: &str) -> CloudResult<String>;

    /// Deletes the profiles made for this cluster that are not in `keep` and are over an hour old.
    async fn sweep_instance_profiles(&self, keep: &BTreeSet<String>) -> CloudResult<()>;

    /// Checks, without launching, that such a launch would be accepted.
    async fn validate(&self, spec: &LaunchSpec) -> CloudResult<()>;

    /// Deletes the launch templates and instance profiles that were made for a class.
    async fn release(&self, class: &EC2NodeClass) -> CloudResult<()>;
}

/// Word that an instance is about to end, or should.
#[async_trait]
pub trait Interruptions: Send + Sync {
    /// The queue's URL, or `None` if no queue is configured.
    async fn queue(&self) -> CloudResult<Option<&str>>;

    /// Waits up to 20 s for messages.
    async fn receive(&self, queue: &str) -> CloudResult<Vec<Message>>;

    /// Removes a message from the queue. Until then it is delivered again.
    async fn acknowledge(&self, queue: &str, message: &Message) -> CloudResult<()>;

    /// Instances, this cluster's or not, that fail a status check or have maintenance scheduled.
    async fn unhealthy(&self) -> CloudResult<Vec<Health>>;
}
