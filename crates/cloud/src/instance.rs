//! An EC2 instance, as far as the controller cares.

use std::fmt;

use jiff::Timestamp;
use tenon_api::keys;
use tenon_catalog::{InstanceType, labels};
use tenon_model::{CapacityType, Labels};

/// The EC2 tag that holds the token of an instance's launch.
pub const LAUNCH_TOKEN_TAG: &str = "tenon.sh/launch-token";
/// The EC2 tag that names an instance's NodeClaim, once it has registered.
pub const NODE_CLAIM_TAG: &str = "karpenter.sh/nodeclaim";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub instance_type: String,
    pub zone: String,
    pub subnet: String,
    pub image: String,
    pub capacity_type: CapacityType,
    /// The reservation that it was launched into, while that lasts.
    pub reservation: Option<String>,
    pub state: InstanceState,
    /// EC2's words for why it last changed state.
    pub state_reason: Option<String>,
    pub launched_at: Timestamp,
    /// `None` if another controller launched it.
    pub launch_token: Option<String>,
    /// Those of the tags for its NodeClaim's and its Node's name that it lacks and has room for. Its other tags would
    /// be most of its memory.
    pub missing_tags: Vec<&'static str>,
    /// Empty in the reply to a launch.
    pub security_groups: Vec<String>,
    pub placement_group: Option<String>,
    /// Unknown in the reply to a launch.
    pub partition: Option<u32>,
    pub has_efa: bool,
}

impl Instance {
    /// As in a Node's `spec.providerID`.
    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    /// The labels that its NodeClaim gains. `kind` is its type, unless the class no longer has that.
    pub fn labels(&self, kind: Option<&InstanceType>) -> Labels {
        let mut labels = kind.map(|kind| kind.labels.to_map()).unwrap_or_default();
        let in_zone = || kind.into_iter().flat_map(|kind| &kind.offerings).filter(|offer| offer.zone == self.zone);
        let reserved = in_zone().filter_map(|offer| offer.reservation.as_ref());
        labels.extend(reserved.filter(|r| Some(&r.id) == self.reservation.as_ref()).flat_map(|r| r.labels()));
        let own = [
            (keys::INSTANCE_TYPE, Some(self.instance_type.clone())),
            (keys::ZONE, Some(self.zone.clone())),
            (keys::CAPACITY_TYPE, Some(self.capacity_type.to_string())),
            (labels::ZONE_ID, in_zone().map(|offer| offer.zone_id.to_string()).find(|id| !id.is_empty())),
            (labels::RESERVATION_ID, self.reservation.clone()),
            (labels::PLACEMENT_GROUP_ID, self.placement_group.clone()),
            (labels::PLACEMENT_GROUP_PARTITION, self.partition.map(|partition| partition.to_string())),
        ];
        labels.extend(own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
        labels
    }
}

/// The instance id in a provider id.
pub fn instance_id(provider_id: &str) -> Option<&str> {
    provider_id.strip_prefix("aws://")?.rsplit('/').next().filter(|id| id.starts_with("i-"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

impl fmt::Display for InstanceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
        })
    }
}

/// EC2's own checks of an instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub instance: String,
    /// Whether the operating system answers.
    pub instance_check: Check,
    /// Whether the host does.
    pub system_check: Check,
    /// Maintenance that is still to come, or under way. The earliest comes first.
    pub events: Vec<ScheduledEvent>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduledEvent {
    /// EC2's word, such as `instance-retirement`.
    pub code: String,
    /// AWS leaves the instance alone until then.
    pub not_before: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    /// EC2's word: `ok`, `impaired`, `initializing`, `insufficient-data` or `not-applicable`.
    pub status: String,
    pub failing_since: Option<Timestamp>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ec2_provider_ids_name_an_instance() {
        assert_eq!(instance_id("aws:///us-east-1a/i-0abc"), Some("i-0abc"));
        assert_eq!(instance_id("aws:///us-east-1a/hash/fargate-ip-10-0-0-1"), None);
        assert_eq!(instance_id("kind://docker/i-1"), None);
    }
}
