//! What can be set for the controller. Each flag has a variable of the same name; `docs/settings.md` lists them.

use std::{net::IpAddr, str::FromStr, time::Duration};

use clap::{ArgAction, Args, ValueEnum};
use tenon_api::duration;

use crate::scheduler_config::SchedulerConfig;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Controller")]
pub struct Settings {
    /// The namespace that Tenon runs in
    #[arg(long, env, default_value = "kube-system")]
    pub system_namespace: String,
    /// The address that metrics and probes are served on
    #[arg(long, env, default_value = "::")]
    pub bind_address: IpAddr,
    /// The port of /metrics
    #[arg(long, env, default_value_t = 8080)]
    pub metrics_port: u16,
    /// The port of /healthz and /readyz
    #[arg(long, env, default_value_t = 8081)]
    pub health_probe_port: u16,
    /// Requests a second to the API server
    #[arg(long, env, default_value_t = 200)]
    pub kube_client_qps: u32,
    /// Requests that may go to the API server at once
    #[arg(long, env, default_value_t = 300)]
    pub kube_client_burst: u32,
    /// Leave out the metrics that have a series for each pod or node
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = switch)]
    pub disable_cluster_state_observability: bool,

    /// Act without holding the Lease. Safe only with one replica, and no Karpenter
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = switch)]
    pub disable_leader_election: bool,
    /// The name of the Lease
    #[arg(long, env, default_value = "karpenter-leader-election")]
    pub leader_election_name: String,
    /// The namespace of the Lease; by default, the system namespace
    #[arg(long, env)]
    pub leader_election_namespace: Option<String>,
    /// How long a silent leader keeps the Lease
    #[arg(long, env, default_value = "15s", value_parser = duration::parse)]
    pub leader_election_lease_duration: Duration,
    /// Take the Lease when Karpenter lets go of it
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = switch)]
    pub take_over: bool,
    /// How long nodes taken over from Karpenter are not moved for being underutilized
    #[arg(long, env, default_value = "24h", value_parser = duration::parse)]
    pub adoption_grace_period: Duration,

    /// A batch of pending pods closes when none has come for this long
    #[arg(long, env, default_value = "250ms", value_parser = duration::parse)]
    pub batch_idle_duration: Duration,
    /// A batch closes this long after it opened, at the latest
    #[arg(long, env, default_value = "5s", value_parser = duration::parse)]
    pub batch_max_duration: Duration,
    /// Whether preferred affinities and ScheduleAnyway spreads shape a plan
    #[arg(long, env, value_enum, default_value = "Respect")]
    pub preference_policy: PreferencePolicy,
    /// kube-scheduler's podTopologySpread.defaultConstraints, as YAML or JSON
    #[arg(long, env, default_value = "")]
    pub scheduler_config: SchedulerConfig,
    /// Whether a pool may launch when its minValues cannot be met
    #[arg(long, env, value_enum, default_value = "Strict")]
    pub min_values_policy: MinValuesPolicy,
    /// Launch nothing for pods with resource claims; by default, only if the cluster lacks resource.k8s.io/v1
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    pub ignore_dra_requests: Option<bool>,
    /// A launch falls back only on offerings that cost at most this many times its first choice
    #[arg(long, env, default_value = "1.25", value_parser = |text: &str| at_least(1.0, text))]
    pub fallback_price_ratio: f64,
    /// The longest that an initialized node stays cordoned for the nodes that should fill before it; 0 for never
    #[arg(long, env, default_value = "30s", value_parser = duration::parse)]
    pub node_hold_duration: Duration,

    /// Dollars an hour that a pool's starting nodes may cost until one has initialized on their image
    #[arg(long, env, default_value = "100", value_parser = |text: &str| at_least(0.0, text))]
    pub unproven_price_limit: f64,
    /// The wait after the second fruitless round of launches; later waits are three and four times as long
    #[arg(long, env, default_value = "15m", value_parser = duration::parse)]
    pub launch_backoff: Duration,
    /// How often instances are compared with NodeClaims
    #[arg(long, env, default_value = "1m", value_parser = period)]
    pub sweep_interval: Duration,
    /// How long EC2 may deny knowing an instance that it has launched
    #[arg(long, env, default_value = "1m", value_parser = duration::parse)]
    pub instance_visibility_delay: Duration,

    /// How long an offering is avoided after EC2 first runs out of it; each repeat lengthens that
    #[arg(long, env, default_value = "1m", value_parser = duration::parse)]
    pub capacity_backoff: Duration,
    /// How often a node class's images are looked up
    #[arg(long, env, default_value = "1m", value_parser = period)]
    pub ami_refresh_interval: Duration,
    /// How often a node class's subnets are looked up
    #[arg(long, env, default_value = "1m", value_parser = period)]
    pub subnet_refresh_interval: Duration,

    /// A node is consolidated only once its pods have been unchanged for this long, whatever its consolidateAfter
    #[arg(long, env, default_value = "15s", value_parser = duration::parse)]
    pub consolidation_settle_time: Duration,
    /// The fraction of the removed nodes' price that a consolidation must save
    #[arg(long, env, default_value = "0.02", value_parser = |text: &str| at_least(0.0, text))]
    pub consolidation_min_saving: f64,
    /// How many cheaper types the spot replacement of one spot node must be able to choose from
    #[arg(long, env, default_value_t = 15)]
    pub spot_to_spot_min_types: usize,

    /// Name=true or Name=false, separated by commas
    #[arg(long, env, default_value = "")]
    pub feature_gates: FeatureGates,
}

impl Settings {
    pub fn lease_namespace(&self) -> &str {
        self.leader_election_namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(&self.system_namespace)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum PreferencePolicy {
    Respect,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum MinValuesPolicy {
    Strict,
    BestEffort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeatureGates {
    pub reserved_capacity: bool,
    pub node_overlay: bool,
    pub static_capacity: bool,
    pub capacity_buffer: bool,
    pub node_repair: bool,
    pub spot_to_spot_consolidation: bool,
}

/// Gates that remove running nodes are off.
impl Default for FeatureGates {
    fn default() -> Self {
        Self {
            reserved_capacity: true,
            node_overlay: true,
            static_capacity: true,
            capacity_buffer: true,
            node_repair: false,
            spot_to_spot_consolidation: false,
        }
    }
}

/// Unknown names are passed over, so that the value of any Karpenter release is accepted.
impl FromStr for FeatureGates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut gates = Self::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (name, value) = entry.split_once('=').ok_or_else(|| format!("{entry:?} lacks =true or =false"))?;
            let gate = match name.trim() {
                "ReservedCapacity" => &mut gates.reserved_capacity,
                "NodeOverlay" => &mut gates.node_overlay,
                "StaticCapacity" => &mut gates.static_capacity,
                "CapacityBuffer" => &mut gates.capacity_buffer,
                "NodeRepair" => &mut gates.node_repair,
                "SpotToSpotConsolidation" => &mut gates.spot_to_spot_consolidation,
                _ => continue,
            };
            *gate = switch(value.trim())?;
        }
        Ok(gates)
    }
}

/// Reads a boolean in the spellings that Go programs accept.
pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

/// The time between two rounds of calls to AWS.
fn period(text: &str) -> Result<Duration, String> {
    let period = duration::parse(text).map_err(|error| error.to_string())?;
    if period < Duration::from_secs(1) { Err(format!("{text:?} is under one second")) } else { Ok(period) }
}

fn at_least(least: f64, text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= least);
    number.ok_or_else(|| format!("{text:?} is not a number of {least} or more"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gates_that_are_not_named_keep_their_default_and_unknown_ones_are_passed_over() {
        let expected = FeatureGates { node_repair: true, node_overlay: false, ..Default::default() };
        assert_eq!("NodeRepair=true, Future=true,NodeOverlay=False,".parse(), Ok(expected));
        assert_eq!("NodeRepair".parse::<FeatureGates>(), Err("\"NodeRepair\" lacks =true or =false".to_owned()));
    }
}
