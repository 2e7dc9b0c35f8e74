//! The controller's settings. `docs/settings.md` explains each.

use std::{
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use tenon_model::ObjectKey;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub policy: tenon_policy::Settings,
    pub system_namespace: String,
    pub device_plugin_config_map: Option<ObjectKey>,
    pub bind_address: IpAddr,
    pub metrics_port: u16,
    pub health_probe_port: u16,
    pub kube_client_qps: u32,
    pub kube_client_burst: u32,
    pub disable_cluster_state_observability: bool,
    pub disable_leader_election: bool,
    pub leader_election_name: String,
    pub leader_election_namespace: Option<String>,
    pub leader_election_lease_duration: Duration,
    pub take_over: bool,
    pub batch_idle_duration: Duration,
    pub batch_max_duration: Duration,
    pub sweep_interval: Duration,
    pub instance_visibility_delay: Duration,
    pub capacity_backoff: Duration,
    pub ami_refresh_interval: Duration,
    pub subnet_refresh_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: tenon_policy::Settings::default(),
            system_namespace: "kube-system".to_owned(),
            device_plugin_config_map: None,
            bind_address: Ipv6Addr::UNSPECIFIED.into(),
            metrics_port: 8080,
            health_probe_port: 8081,
            kube_client_qps: 200,
            kube_client_burst: 300,
            disable_cluster_state_observability: false,
            disable_leader_election: false,
            leader_election_name: "karpenter-leader-election".to_owned(),
            leader_election_namespace: None,
            leader_election_lease_duration: Duration::from_secs(15),
            take_over: false,
            batch_idle_duration: Duration::from_millis(250),
            batch_max_duration: Duration::from_secs(5),
            sweep_interval: Duration::from_mins(1),
            instance_visibility_delay: Duration::from_mins(1),
            capacity_backoff: Duration::from_mins(1),
            ami_refresh_interval: Duration::from_mins(1),
            subnet_refresh_interval: Duration::from_mins(1),
        }
    }
}

impl Settings {
    pub fn lease_namespace(&self) -> &str {
        self.leader_election_namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(&self.system_namespace)
    }
}
