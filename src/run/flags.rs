//! The controller's flags. Each has a variable of the same name; `docs/settings.md` lists them.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use clap::{ArgAction, Args, ValueEnum};
use tenon_api::duration;
use tenon_controller::Settings;
use tenon_model::ObjectKey;
use tenon_policy::FeatureGates;

use super::scheduler_config::SchedulerConfig;

/// Under its own name, clap would take an `Option` for a flag that may be left out.
type MaybeKey = Option<ObjectKey>;
type Gates = BTreeMap<String, bool>;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Controller")]
pub(crate) struct Flags {
    /// The namespace that Tenon runs in
    #[arg(long, env, default_value = "kube-system")]
    system_namespace: String,
    /// The address that metrics and probes are served on
    #[arg(long, env, default_value = "::")]
    bind_address: IpAddr,
    /// The port of /metrics
    #[arg(long, env, default_value_t = 8080)]
    metrics_port: u16,
    /// The port of /healthz and /readyz
    #[arg(long, env, default_value_t = 8081)]
    health_probe_port: u16,
    /// Requests a second to the API server
    #[arg(long, env, default_value_t = 200)]
    kube_client_qps: u32,
    /// Requests that may go to the API server at once
    #[arg(long, env, default_value_t = 300)]
    kube_client_burst: u32,
    /// Leave out the metrics that have a series for each pod or node
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = switch)]
    disable_cluster_state_observability: bool,

    /// The device plugin's ConfigMap, as NAMESPACE/NAME, from which its sharing settings are read
    #[arg(long, env, default_value = "", value_parser = object_key)]
    device_plugin_config_map: MaybeKey,

    /// Act without holding the Lease. Safe only with one replica, and no Karpenter
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = switch)]
    disable_leader_election: bool,
    /// The name of the Lease
    #[arg(long, env, default_value = "karpenter-leader-election")]
    leader_election_name: String,
    /// The namespace of the Lease; by default, the system namespace
    #[arg(long, env)]
    leader_election_namespace: Option<String>,
    /// How long a silent leader keeps the Lease
    #[arg(long, env, default_value = "15s", value_parser = duration::parse)]
    leader_election_lease_duration: Duration,
    /// Take the Lease when Karpenter lets go of it
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = switch)]
    take_over: bool,
    /// How long nodes taken over from Karpenter are not moved for being underutilized
    #[arg(long, env, default_value = "24h", value_parser = duration::parse)]
    adoption_grace_period: Duration,

    /// A batch of pending pods closes when none has come for this long
    #[arg(long, env, default_value = "250ms", value_parser = duration::parse)]
    batch_idle_duration: Duration,
    /// A batch closes this long after it opened, at the latest
    #[arg(long, env, default_value = "5s", value_parser = duration::parse)]
    batch_max_duration: Duration,
    /// Whether preferred affinities and ScheduleAnyway spreads shape a plan
    #[arg(long, env, value_enum, default_value = "Respect")]
    preference_policy: PreferencePolicy,
    /// kube-scheduler's podTopologySpread.defaultConstraints, as YAML or JSON
    #[arg(long, env, default_value = "")]
    scheduler_config: SchedulerConfig,
    /// Whether a pool may launch when its minValues cannot be met
    #[arg(long, env, value_enum, default_value = "Strict")]
    min_values_policy: MinValuesPolicy,
    /// Launch nothing for pods with resource claims; by default, only if the cluster lacks resource.k8s.io/v1
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    ignore_dra_requests: Option<bool>,
    /// A launch falls back only on offerings that cost at most this many times its first choice
    #[arg(long, env, default_value = "1.25", value_parser = |text: &str| at_least(1.0, text))]
    fallback_price_ratio: f64,
    /// The longest that an initialized node stays cordoned for the nodes that should fill before it; 0 for never
    #[arg(long, env, default_value = "30s", value_parser = duration::parse)]
    node_hold_duration: Duration,

    /// Dollars an hour that a pool's starting nodes may cost until one has initialized on their image
    #[arg(long, env, default_value = "100", value_parser = |text: &str| at_least(0.0, text))]
    unproven_price_limit: f64,
    /// The wait after the second fruitless round of launches; later waits are three and four times as long
    #[arg(long, env, default_value = "15m", value_parser = duration::parse)]
    launch_backoff: Duration,
    /// How often instances are compared with NodeClaims
    #[arg(long, env, default_value = "1m", value_parser = period)]
    sweep_interval: Duration,
    /// How long EC2 may deny knowing an instance that it has launched
    #[arg(long, env, default_value = "1m", value_parser = duration::parse)]
    instance_visibility_delay: Duration,

    /// How long an offering is avoided after EC2 first runs out of it; each repeat lengthens that
    #[arg(long, env, default_value = "1m", value_parser = duration::parse)]
    capacity_backoff: Duration,
    /// How often a node class's images are looked up
    #[arg(long, env, default_value = "1m", value_parser = period)]
    ami_refresh_interval: Duration,
    /// How often a node class's subnets are looked up
    #[arg(long, env, default_value = "1m", value_parser = period)]
    subnet_refresh_interval: Duration,

    /// A node is consolidated only once its pods have been unchanged for this long, whatever its consolidateAfter
    #[arg(long, env, default_value = "15s", value_parser = duration::parse)]
    consolidation_settle_time: Duration,
    /// The fraction of the removed nodes' price that a consolidation must save
    #[arg(long, env, default_value = "0.02", value_parser = |text: &str| at_least(0.0, text))]
    consolidation_min_saving: f64,
    /// How many cheaper types the spot replacement of one spot node must be able to choose from
    #[arg(long, env, default_value_t = 15)]
    spot_to_spot_min_types: usize,

    /// Name=true or Name=false, separated by commas
    #[arg(long, env, default_value = "", value_parser = gates)]
    feature_gates: Gates,
    /// More gates, where Karpenter's AWS provider takes them
    #[arg(long, env, default_value = "", value_parser = gates)]
    aws_feature_gates: Gates,
}

impl From<Flags> for Settings {
    fn from(flags: Flags) -> Self {
        let gate = |name, default| {
            flags.feature_gates.get(name).or(flags.aws_feature_gates.get(name)).copied().unwrap_or(default)
        };
        let default = FeatureGates::default();
        let feature_gates = FeatureGates {
            reserved_capacity: gate("ReservedCapacity", default.reserved_capacity),
            node_overlay: gate("NodeOverlay", default.node_overlay),
            static_capacity: gate("StaticCapacity", default.static_capacity),
            capacity_buffer: gate("CapacityBuffer", default.capacity_buffer),
            node_repair: gate("NodeRepair", default.node_repair),
            reboot_for_repair: gate("RebootForRepair", default.reboot_for_repair),
            spot_to_spot_consolidation: gate("SpotToSpotConsolidation", default.spot_to_spot_consolidation),
        };
        let policy = tenon_policy::Settings {
            feature_gates,
            ignore_preferences: flags.preference_policy == PreferencePolicy::Ignore,
            relax_min_values: flags.min_values_policy == MinValuesPolicy::BestEffort,
            default_spreads: flags.scheduler_config.default_spreads,
            adoption_grace_period: flags.adoption_grace_period,
            ignore_dra_requests: flags.ignore_dra_requests,
            fallback_price_ratio: flags.fallback_price_ratio,
            node_hold_duration: flags.node_hold_duration,
            unproven_price_limit: flags.unproven_price_limit,
            launch_backoff: flags.launch_backoff,
            consolidation_settle_time: flags.consolidation_settle_time,
            consolidation_min_saving: flags.consolidation_min_saving,
            spot_to_spot_min_types: flags.spot_to_spot_min_types,
        };
        Self {
            policy,
            system_namespace: flags.system_namespace,
            device_plugin_config_map: flags.device_plugin_config_map,
            bind_address: flags.bind_address,
            metrics_port: flags.metrics_port,
            health_probe_port: flags.health_probe_port,
            kube_client_qps: flags.kube_client_qps,
            kube_client_burst: flags.kube_client_burst,
            disable_cluster_state_observability: flags.disable_cluster_state_observability,
            disable_leader_election: flags.disable_leader_election,
            leader_election_name: flags.leader_election_name,
            leader_election_namespace: flags.leader_election_namespace,
            leader_election_lease_duration: flags.leader_election_lease_duration,
            take_over: flags.take_over,
            batch_idle_duration: flags.batch_idle_duration,
            batch_max_duration: flags.batch_max_duration,
            sweep_interval: flags.sweep_interval,
            instance_visibility_delay: flags.instance_visibility_delay,
            capacity_backoff: flags.capacity_backoff,
            ami_refresh_interval: flags.ami_refresh_interval,
            subnet_refresh_interval: flags.subnet_refresh_interval,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "PascalCase")]
enum PreferencePolicy {
    Respect,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "PascalCase")]
enum MinValuesPolicy {
    Strict,
    BestEffort,
}

/// Unknown names are passed over, so that the value of any Karpenter release is accepted.
fn gates(text: &str) -> Result<Gates, String> {
    let entry = |entry: &str| {
        let (name, value) = entry.split_once('=').ok_or_else(|| format!("{entry:?} lacks =true or =false"))?;
        Ok((name.trim().to_owned(), switch(value.trim())?))
    };
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(entry).collect()
}

/// Reads a boolean in the spellings that Go programs accept.
pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

fn object_key(text: &str) -> Result<MaybeKey, String> {
    match text.split_once('/') {
        None if text.is_empty() => Ok(None),
        Some((namespace, name)) if !namespace.is_empty() && !name.is_empty() => {
            Ok(Some(ObjectKey::new(namespace, name)))
        }
        _ => Err(format!("{text:?} is not of the form NAMESPACE/NAME")),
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
    use clap::FromArgMatches;

    use super::*;

    fn parse(words: &[&str]) -> Settings {
        let command = Flags::augment_args(clap::Command::new("run").no_binary_name(true));
        let matches = command.mut_args(|flag| flag.env(None)).get_matches_from(words);
        Flags::from_arg_matches(&matches).unwrap().into()
    }

    #[test]
    fn no_flags_give_the_defaults_that_the_simulator_runs_with() {
        assert_eq!(parse(&[]), Settings::default());
    }

    #[test]
    fn gates_that_are_not_named_keep_their_default_and_unknown_ones_are_passed_over() {
        let words = [
            "--feature-gates=NodeRepair=true, Future=true,NodeOverlay=False,",
            "--aws-feature-gates=RebootForRepair=1",
        ];
        let expected =
            FeatureGates { node_repair: true, reboot_for_repair: true, node_overlay: false, ..Default::default() };
        assert_eq!(parse(&words).policy.feature_gates, expected);
        assert_eq!(gates("NodeRepair"), Err("\"NodeRepair\" lacks =true or =false".to_owned()));
    }
}
