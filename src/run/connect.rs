//! The settings that describe the cluster to AWS, and the two connections.

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use clap::{ArgAction, builder::NonEmptyStringValueParser};
use kube::config::KubeConfigOptions;
use tenon_aws::Aws;
use tenon_catalog::Overhead;
use tenon_controller::cluster;

use super::flags::switch;

#[derive(clap::Args)]
#[command(next_help_heading = "AWS")]
pub(crate) struct AwsArgs {
    /// The name of the EKS cluster
    #[arg(long, env, value_parser = NonEmptyStringValueParser::new())]
    pub cluster_name: String,
    /// The API server's address, as nodes reach it; by default, what EKS reports
    #[arg(long, env)]
    cluster_endpoint: Option<String>,
    /// The cluster's CA, as base64 of PEM; by default, the one that Tenon itself trusts
    #[arg(long, env)]
    cluster_ca_bundle: Option<String>,
    /// The SQS queue of interruption events, by name
    #[arg(long, env)]
    interruption_queue: Option<String>,
    /// There is no route to the price list or to IAM
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = switch)]
    isolated_vpc: bool,
    /// Validate node classes without dry runs against EC2
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = switch)]
    disable_dry_run: bool,
    /// Launch nothing in a zone that a zonal shift has moved the cluster away from
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = switch)]
    enable_zonal_shift: bool,
    /// The fraction of an instance's memory that its hypervisor and kernel keep
    #[arg(long, env, default_value = "0.075", value_parser = fraction)]
    vm_memory_overhead_percent: f64,
    /// Network interfaces of each node that give pods no addresses
    #[arg(long, env, default_value_t = 0)]
    reserved_enis: u32,
}

impl AwsArgs {
    pub(crate) fn overhead(&self) -> Overhead {
        Overhead { vm_memory: self.vm_memory_overhead_percent, reserved_interfaces: self.reserved_enis }
    }

    pub(crate) async fn connect(
        &self,
        config: &kube::Config,
        client: &kube::Client,
        reserved_capacity: bool,
    ) -> anyhow::Result<Aws> {
        let given = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        let settings = tenon_aws::Settings {
            cluster_name: self.cluster_name.clone(),
            cluster_endpoint: given(&self.cluster_endpoint),
            cluster_ca_bundle: given(&self.cluster_ca_bundle).or_else(|| config.root_cert.as_deref().map(ca_bundle)),
            cluster_dns: cluster::cluster_dns(client).await,
            isolated_vpc: self.isolated_vpc,
            interruption_queue: given(&self.interruption_queue),
            reserved_capacity,
            disable_dry_run: self.disable_dry_run,
            zonal_shift: self.enable_zonal_shift,
        };
        Aws::connect(settings).await.context("cannot connect to AWS")
    }
}

pub(super) async fn kube_config() -> anyhow::Result<kube::Config> {
    let mut config = kube_config_of(None).await?;
    config.default_retry = false;
    Ok(config)
}

/// By default, the pod's ServiceAccount or the kubeconfig's current context.
pub(crate) async fn kube_config_of(context: Option<String>) -> anyhow::Result<kube::Config> {
    let mut config = match context {
        None => kube::Config::infer().await.context("no cluster: set KUBECONFIG, or run in a pod")?,
        context => kube::Config::from_kubeconfig(&KubeConfigOptions { context, ..Default::default() }).await?,
    };
    // Audit logs and `managedFields` name a client by this.
    config.headers.push(("user-agent".parse()?, concat!("tenon/", env!("CARGO_PKG_VERSION")).parse()?));
    Ok(config)
}

/// Base64 of the PEM of some DER certificates.
fn ca_bundle(certificates: &[Vec<u8>]) -> String {
    const BYTES_PER_LINE: usize = 48;
    let pem = |der: &Vec<u8>| {
        let lines: String = der.chunks(BYTES_PER_LINE).map(|line| STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    STANDARD.encode(certificates.iter().map(pem).collect::<String>())
}

fn fraction(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..1.0).contains(number));
    number.ok_or_else(|| format!("{text:?} is not a fraction below 1, such as 0.075"))
}
