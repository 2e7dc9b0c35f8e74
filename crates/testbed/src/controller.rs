//! One replica of `tenon run`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use parking_lot::{Mutex, MutexGuard};

use crate::process::tail;
use crate::{Port, Process, eventually, http_get};

pub struct Controller {
    command: Mutex<Command>,
    log: PathBuf,
    process: Mutex<Process>,
    metrics: Port,
    health: Port,
}

impl Controller {
    pub(crate) fn spawn(mut command: Command, log: PathBuf) -> Self {
        let (metrics, health) = (Port::reserve(), Port::reserve());
        command.env("BIND_ADDRESS", "127.0.0.1");
        command.env("METRICS_PORT", metrics.number.to_string()).env("HEALTH_PROBE_PORT", health.number.to_string());
        Self { process: Mutex::new(Process::spawn(&command, &log)), command: Mutex::new(command), log, metrics, health }
    }

    /// For pausing it, or reading its id or exit status.
    pub fn process(&self) -> MutexGuard<'_, Process> {
        self.process.lock()
    }

    /// All that it has printed, over all restarts.
    pub fn log(&self) -> String {
        self.process().log()
    }

    /// Waits for a line of the log that contains `text`.
    pub async fn wait_log(&self, text: &str) -> String {
        let line = async || self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
        eventually(&format!("the controller logs {text:?}"), line).await
    }

    pub async fn wait_ready(&self) {
        eventually("the controller is ready", async || {
            self.process().assert_running();
            self.probe("/readyz").await
        })
        .await;
    }

    /// Whether a path on the health port answers with success.
    pub async fn probe(&self, path: &str) -> bool {
        http_get(&format!("{}{path}", self.health.url())).await.is_some()
    }

    /// Sends SIGKILL.
    pub fn kill(&self) {
        self.process().kill();
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&self) -> ExitStatus {
        self.process().terminate();
        eventually("the controller has exited", async || self.process().exit_status()).await
    }

    /// Kills it if it runs, starts it again and waits until it is ready.
    pub async fn restart(&self) {
        self.restart_with(&[]).await;
    }

    /// Restarts it with some variables changed for good.
    pub async fn restart_with(&self, variables: &[(&str, &str)]) {
        self.kill();
        self.command.lock().envs(variables.iter().copied());
        self.revive();
        self.wait_ready().await;
    }

    /// Starts it again if it has ended, as a kubelet would, without waiting for it.
    pub fn revive(&self) {
        let mut process = self.process();
        if process.exit_status().is_some() {
            *process = Process::spawn(&self.command.lock(), &self.log);
        }
    }

    pub fn metrics_port(&self) -> u16 {
        self.metrics.number
    }

    /// The text of `/metrics`, which is empty while the controller is down.
    pub async fn metrics(&self) -> String {
        http_get(&format!("{}/metrics", self.metrics.url())).await.unwrap_or_default()
    }

    /// The sum of a metric's series that have these labels, or `None` if there is no such series.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let pairs = if series.is_empty() { "" } else { series.strip_prefix('{')?.strip_suffix('}')? };
            let found: BTreeMap<_, _> = pairs.split(',').filter_map(|pair| pair.split_once('=')).collect();
            let has = |(key, wanted): &(&str, &str)| found.get(key).is_some_and(|it| it.trim_matches('"') == *wanted);
            value.parse::<f64>().ok().filter(|_| labels.iter().all(has))
        };
        self.metrics().await.lines().filter_map(value).reduce(|a, b| a + b)
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), tail(&self.log(), 80));
        }
    }
}
