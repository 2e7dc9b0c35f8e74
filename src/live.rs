//! Reading a running cluster, for the commands that look and change nothing.
//!
//! They answer as the installed controller would, so its settings are taken from its Deployment.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Client, Config, ResourceExt,
    api::{Api, ListParams},
};
use tenon_catalog::{Catalog, PRICES_REGION};
use tenon_cloud::Cloud;
use tenon_controller::{Settings, cache, headroom, inventory::Inventory};
use tenon_model::{ObjectRef, Snapshot};
use tenon_planner::Warning;

use crate::run::{AwsArgs, kube_config_of};

const AWS_PATIENCE: Duration = Duration::from_mins(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterArgs {
    /// The kubeconfig context to use [default: the current one]
    #[arg(long)]
    context: Option<String>,

    /// The name of the EKS cluster [default: the one that Tenon or Karpenter is installed with]
    #[arg(long, env)]
    cluster_name: Option<String>,

    /// Do not call AWS; use the built-in instance types and prices
    #[arg(long)]
    pub no_aws: bool,
}

/// The flags of `tenon run` that bear on a plan.
#[derive(Parser)]
struct Installed {
    #[command(flatten)]
    aws: AwsArgs,
    #[command(flatten)]
    controller: crate::run::Flags,
}

pub(crate) struct Cluster {
    pub client: Client,
    pub settings: Settings,
    /// Tenon's, if it is installed and may be read.
    pub deployment: Option<Deployment>,
    /// Karpenter's, likewise.
    pub karpenter: Option<Deployment>,
    config: Config,
    aws: AwsArgs,
}

pub(crate) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

impl Cluster {
    pub(crate) async fn connect(args: &ClusterArgs) -> anyhow::Result<Self> {
        let config = kube_config_of(args.context.clone()).await?;
        let client = Client::try_from(config.clone()).context("cannot make a Kubernetes client")?;
        client
            .apiserver_version()
            .await
            .with_context(|| format!("cannot reach the cluster at {}", config.cluster_url))?;

        let found = find_controllers(&client).await;
        let is_tenon =
            |deployment: &&Deployment| main_container(deployment).is_some_and(|it| it.args == Some(vec!["run".into()]));
        let deployment = found.iter().find(is_tenon);
        let karpenter = found.iter().find(|it| !is_tenon(it));
        let Installed { aws, controller } = installed(deployment.or(karpenter), deployment.is_some(), args)?;
        Ok(Self {
            client,
            settings: controller.into(),
            deployment: deployment.cloned(),
            karpenter: karpenter.cloned(),
            config,
            aws,
        })
    }

    pub(crate) fn cluster_name(&self) -> Option<&str> {
        Some(&*self.aws.cluster_name).filter(|name| *name != UNKNOWN)
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    pub(crate) async fn snapshot(&self) -> anyhow::Result<Snapshot> {
        let mut snapshot = cache::load(&self.client).await?;
        snapshot.scalables = headroom::read_workloads(&self.client, &snapshot).await;
        let config_map = self.settings.device_plugin_config_map.as_ref();
        snapshot.devices.config_maps = cache::load_config_map(&self.client, config_map).await?;
        Ok(snapshot)
    }

    pub(crate) async fn serves_dra(&self) -> bool {
        self.client.list_api_group_resources("resource.k8s.io/v1").await.is_ok()
    }

    /// The account, its catalog, and what stands in for the prices that it would not give.
    pub(crate) async fn aws(
        &self,
        snapshot: &Snapshot,
    ) -> anyhow::Result<(Arc<dyn Cloud>, Arc<Catalog>, Vec<Warning>)> {
        anyhow::ensure!(self.cluster_name().is_some(), "the cluster's name is not known; pass --cluster-name");
        let read = async {
            let reserved = self.settings.policy.feature_gates.reserved_capacity;
            let cloud: Arc<dyn Cloud> = Arc::new(self.aws.connect(&self.config, &self.client, reserved).await?);
            let inventory = Inventory::new(Arc::clone(&cloud), self.aws.overhead(), Duration::ZERO);
            let gaps = inventory.load(snapshot).await?;
            Ok((cloud, inventory.catalog(), gaps.into_iter().map(built_in_prices).collect()))
        };
        tokio::time::timeout(AWS_PATIENCE, read).await.context("AWS does not answer")?
    }

    /// The region's catalog, or else the built-in one with a warning.
    pub(crate) async fn catalog(&self, snapshot: &Snapshot, args: &ClusterArgs) -> (Arc<Catalog>, Vec<Warning>) {
        let built_in = || Arc::new(Catalog { overhead: self.aws.overhead(), ..Catalog::builtin() });
        if args.no_aws {
            return (built_in(), Vec::new());
        }
        match self.aws(snapshot).await {
            Ok((_, catalog, warnings)) => (catalog, warnings),
            Err(error) => (built_in(), vec![built_in_prices(format!("{error:#}"))]),
        }
    }
}

fn built_in_prices(cause: impl std::fmt::Display) -> Warning {
    let message = format!("list prices of {PRICES_REGION} stand in for those that could not be read: {cause}");
    Warning { object: ObjectRef::cluster("Catalog", "aws"), reason: "BuiltInPrices", message }
}

/// Stands for a cluster name that nothing gives. EKS allows no such name.
const UNKNOWN: &str = "?";

pub(crate) fn main_container(deployment: &Deployment) -> Option<&k8s_openapi::api::core::v1::Container> {
    deployment.spec.template.spec.as_ref()?.containers.first()
}

/// The Deployments of Tenon and Karpenter. Someone who may not list them gets the default settings.
async fn find_controllers(client: &Client) -> Vec<Deployment> {
    let labelled = ListParams::default().labels("app.kubernetes.io/name in (tenon,karpenter)");
    Api::<Deployment>::all(client.clone()).list(&labelled).await.map(|list| list.items).unwrap_or_default()
}

/// The Deployment's variables, as flags. One that is set here wins; of Karpenter's, only the cluster's name is taken.
fn installed(deployment: Option<&Deployment>, is_tenon: bool, args: &ClusterArgs) -> anyhow::Result<Installed> {
    let variables =
        deployment.and_then(main_container).and_then(|container| container.env.as_deref()).unwrap_or_default();
    let value_of = |name: &str| match name {
        "SYSTEM_NAMESPACE" => deployment?.namespace(),
        _ => variables.iter().rfind(|variable| variable.name == name)?.value.clone(),
    };
    let cluster_name = args.cluster_name.clone().or_else(|| value_of("CLUSTER_NAME")).filter(|name| !name.is_empty());
    let mut words = vec!["tenon".to_owned(), format!("--cluster-name={}", cluster_name.as_deref().unwrap_or(UNKNOWN))];
    let command = Installed::command();
    words.extend(command.get_arguments().filter(|_| is_tenon).filter_map(|flag| {
        let name = flag.get_env().filter(|name| *name != "CLUSTER_NAME" && std::env::var_os(name).is_none())?;
        Some(format!("--{}={}", flag.get_long()?, value_of(name.to_str()?)?))
    }));
    let matches = command.try_get_matches_from(words).context("cannot read the controller's settings")?;
    Ok(Installed::from_arg_matches(&matches)?)
}
