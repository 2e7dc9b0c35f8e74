//! A [`Cloud`] that times another's calls and counts its errors.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use tenon_api::{
    EC2NodeClass,
    ec2nodeclass::{Ami, PlacementGroupSelector, SecurityGroup},
};
use tenon_catalog::{InstanceFacts, PlacementGroup, ZonalPrices};
use tenon_cloud::*;
use tenon_metrics::{Counter, Histogram, Metrics};
use tenon_model::Price;
use tokio::time::Instant;

static DURATION: Histogram = Histogram::seconds("karpenter_cloudprovider_duration_seconds", "Time spent asking AWS");
static ERRORS: Counter = Counter::new("karpenter_cloudprovider_errors", "Requests to AWS that failed");

pub(crate) struct Metered {
    pub(crate) cloud: Arc<dyn Cloud>,
    pub(crate) metrics: Arc<Metrics>,
}

impl Metered {
    async fn meter<T>(&self, group: &str, method: &str, call: impl Future<Output = CloudResult<T>>) -> CloudResult<T> {
        let start = Instant::now();
        let result = call.await;
        let [controller, method, provider] = [("controller", group), ("method", method), ("provider", "aws")];
        self.metrics.time(&DURATION, &[controller, method, provider], start.elapsed());
        if let Err(error) = &result {
            self.metrics.count(&ERRORS, &[controller, method, provider, ("error", error.reason)]);
        }
        result
    }
}

/// Implements a trait by passing each method on, under the `method` label given before it.
macro_rules! metered {
    ($group:literal: $trait:ident { $($label:literal: $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)* } $($rest:item)*) => {
        #[async_trait]
        impl $trait for Metered {
            $(async fn $name(&self, $($argument: $type),*) -> CloudResult<$output> {
                self.meter($group, $label, self.cloud.$name($($argument),*)).await
            })*
            $($rest)*
        }
    };
}

// Create, Delete, Get, List and GetInstanceTypes are the names that Karpenter's dashboards use.
metered!("instances": Instances {
    "Prepare": prepare(spec: &LaunchSpec, token: &str, count: u32) -> LaunchRequest;
    "Create": launch(request: &LaunchRequest) -> LaunchOutcome;
    "FindLaunch": launched_with(token: &str) -> Vec<Instance>;
    "List": instances() -> Vec<Instance>;
    "Get": instance(id: &str) -> Option<Instance>;
    "GetHealth": health(id: &str) -> Option<Health>;
    "Delete": terminate(id: &str) -> ();
    "Reboot": reboot(id: &str) -> ();
    "Tag": tag(instance: &Instance, node_claim: &str, node: &str) -> ();
    "SweepTemplates": sweep_templates(keep: &BTreeSet<String>) -> usize;
}
    fn report_to(&self, metrics: &Arc<Metrics>) {
        self.cloud.report_to(metrics);
    }
);

metered!("offers": Offers {
    "GetInstanceTypes": instance_types() -> Vec<InstanceFacts>;
    "GetOfferings": offered_zones() -> BTreeMap<String, BTreeSet<String>>;
    "GetZonalShifts": shifted_zones() -> Option<BTreeSet<String>>;
    "GetOnDemandPrices": on_demand_prices() -> BTreeMap<String, Price>;
    "GetSpotPrices": spot_prices() -> ZonalPrices;
}
    fn region(&self) -> &str {
        self.cloud.region()
    }
);

metered!("classes": Classes {
    "GetSubnets": subnets(class: &EC2NodeClass) -> Vec<FoundSubnet>;
    "GetSecurityGroups": security_groups(class: &EC2NodeClass) -> Vec<SecurityGroup>;
    "GetImages": images(class: &EC2NodeClass, kubernetes: KubernetesVersion) -> Vec<Ami>;
    "GetReservations": reservations(class: &EC2NodeClass) -> Vec<FoundReservation>;
    "GetPlacementGroup": placement_group(selector: &PlacementGroupSelector) -> Option<PlacementGroup>;
    "EnsureInstanceProfile": ensure_instance_profile(class: &EC2NodeClass, role: &str) -> String;
    "SweepInstanceProfiles": sweep_instance_profiles(keep: &BTreeSet<String>) -> ();
    "Validate": validate(spec: &LaunchSpec) -> ();
    "Release": release(class: &EC2NodeClass) -> ();
});

metered!("interruptions": Interruptions {
    "GetQueue": queue() -> Option<&str>;
    "Receive": receive(queue: &str) -> Vec<Message>;
    "Acknowledge": acknowledge(queue: &str, message: &Message) -> ();
    "ListUnhealthy": unhealthy() -> Vec<Health>;
});
