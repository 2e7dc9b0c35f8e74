//! `tenon run`: connects to the cluster and to AWS, and runs the controller until it is told to stop.

mod connect;
mod flags;
mod logging;
mod memory;
mod scheduler_config;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tenon_controller::{Clock, Environment, Ids, Settings};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info};

pub(crate) use self::{
    connect::{AwsArgs, kube_config_of},
    flags::Flags,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The least severe messages to log
    #[arg(long, env, value_enum, default_value = "info", ignore_case = true)]
    log_level: logging::Level,
    #[command(flatten)]
    aws: AwsArgs,
    #[command(flatten)]
    controller: Flags,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    logging::start(args.log_level);
    memory::give_back_soon();
    // The work is mostly waiting, and plans have threads of their own. More workers would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(run(args));
    // A plan that is under way cannot be interrupted, and is not worth waiting for.
    runtime.shutdown_timeout(Duration::from_millis(200));
    outcome.inspect_err(|error| error!("{error:#}"))
}

async fn run(Args { aws, controller, .. }: Args) -> anyhow::Result<()> {
    let settings = Settings::from(controller);
    let mut stop = Box::pin(stop_signal().context("cannot listen for signals")?);
    info!(version = env!("CARGO_PKG_VERSION"), cluster = aws.cluster_name, "starting");
    let connecting = async {
        let config = connect::kube_config().await?;
        let client = kube::Client::try_from(config.clone()).context("cannot make a Kubernetes client")?;
        let cloud = aws.connect(&config, &client, settings.policy.feature_gates.reserved_capacity).await?;
        anyhow::Ok((client, cloud))
    };
    let (client, cloud) = tokio::select! {
        connected = connecting => connected?,
        () = &mut stop => return Ok(()),
    };
    let environment = Environment {
        client,
        cloud: Arc::new(cloud),
        clock: Clock::system(),
        ids: Ids::random(),
        metrics: Arc::default(),
        overhead: aws.overhead(),
    };
    Ok(tenon_controller::serve(environment, settings, stop).await?)
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        info!("stopping");
    })
}
