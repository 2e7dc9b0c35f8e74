//! The whole test bed: control plane, AWS, nodes, and the controller as the chart would run it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::aws::{Aws, CLUSTER_NAME, sdk_environment};
use crate::{ControlPlane, ControlPlaneOptions, Controller, Driver, Nodes, Object, Output, run};

pub const NAMESPACE: &str = "kube-system";

const CLUSTER_DNS: &str = "apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec: {clusterIP: 10.100.0.10, ports: [{port: 53}]}";

/// What to start.
pub struct Setup {
    binary: PathBuf,
    chart: PathBuf,
    control_plane: ControlPlaneOptions,
    values: Vec<String>,
    variables: BTreeMap<String, String>,
    manifests: Vec<String>,
    prepare_aws: Box<dyn FnOnce(&Aws)>,
}

impl Setup {
    pub fn new(binary: impl Into<PathBuf>, chart: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            chart: chart.into(),
            control_plane: ControlPlaneOptions::default(),
            // No kubelet could run the Deployment's pods.
            values: vec![format!("settings.clusterName={CLUSTER_NAME}"), "replicas=0".to_owned()],
            variables: BTreeMap::new(),
            manifests: Vec::new(),
            prepare_aws: Box::new(|_| ()),
        }
        .env("DISABLE_LEADER_ELECTION", "true")
    }

    /// Sets a chart value, as `helm --set` does.
    pub fn set(mut self, value: &str) -> Self {
        self.values.push(value.to_owned());
        self
    }

    /// Sets one of the controller's variables, over what the chart gives it.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Off by default, because a killed leader's Lease would hold up every restart.
    pub fn leader_election(self) -> Self {
        self.env("DISABLE_LEADER_ELECTION", "false")
    }

    pub fn control_plane(mut self, options: ControlPlaneOptions) -> Self {
        self.control_plane = options;
        self
    }

    /// Applies YAML after the chart is installed and before the controller starts.
    pub fn apply(mut self, yaml: &str) -> Self {
        self.manifests.push(yaml.to_owned());
        self
    }

    pub fn driver(self, driver: Driver) -> Self {
        self.apply(&driver.manifest())
    }

    /// Changes the account before the controller first reads it.
    pub fn aws(mut self, prepare: impl FnOnce(&Aws) + 'static) -> Self {
        self.prepare_aws = Box::new(prepare);
        self
    }

    /// Starts everything, and waits until the controller is ready.
    pub async fn start(self) -> TestBed {
        let mut plane = ControlPlane::api_only(self.control_plane).await;
        let (chart, values) = (self.chart.to_string_lossy(), self.values.join(","));
        // Building its OpenAPI documents would be much of the API server's work. The chart's own tests validate it.
        plane
            .helm(&["install", "tenon", &chart, "-n", NAMESPACE, "--set", &values, "--disable-openapi-validation"])
            .success();
        // Only now, or the garbage collector would learn of the chart's kinds half a minute late.
        plane.start_components();
        plane.apply(CLUSTER_DNS).await;
        for manifest in &self.manifests {
            plane.apply(manifest).await;
        }

        let aws = Aws::start(&plane.url(), &plane.certificate_authority());
        (self.prepare_aws)(&aws);
        let nodes = Nodes::start(plane.connect().await, aws.clone());
        let launcher = Launcher::from_deployment(&plane, &aws, self.binary, self.variables).await;
        let bed = TestBed { controller: launcher.spawn(plane.folder(), &[]), aws, nodes, launcher, plane };
        bed.controller.wait_ready().await;
        bed
    }
}

/// Runs the binary with the arguments, variables and ServiceAccount of the chart's Deployment.
struct Launcher {
    binary: PathBuf,
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
    spawned: AtomicUsize,
}

impl Launcher {
    async fn from_deployment(plane: &ControlPlane, aws: &Aws, binary: PathBuf, more: BTreeMap<String, String>) -> Self {
        let deployment =
            plane.list("deployments").await.into_iter().find(|it| it.label("app.kubernetes.io/instance") == "tenon");
        let pod = &deployment.expect("the chart's Deployment")["spec"]["template"]["spec"];
        let kubeconfig = plane.kubeconfig_for(NAMESPACE, pod.text("/serviceAccountName")).await;
        let mut variables = BTreeMap::new();
        for variable in pod.items("/containers/0/env") {
            let is_namespace = variable.text("/valueFrom/fieldRef/fieldPath") == "metadata.namespace";
            let value = if is_namespace { Some(NAMESPACE) } else { variable["value"].as_str() };
            variables.extend(value.map(|value| (variable.text("/name").to_owned(), value.to_owned())));
        }
        variables.extend(sdk_environment(aws.url()).map(|(name, value)| (name.to_owned(), value)));
        variables.insert("HOME".to_owned(), plane.folder().display().to_string());
        variables.insert("KUBECONFIG".to_owned(), kubeconfig.display().to_string());
        variables.extend(more);
        let arguments = pod.items("/containers/0/args").iter().map(|argument| argument.text("").to_owned()).collect();
        Self { binary, arguments, variables, spawned: AtomicUsize::new(0) }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().envs(&self.variables);
        command
    }

    fn spawn(&self, folder: &Path, variables: &[(&str, &str)]) -> Controller {
        let mut command = self.command();
        command.args(&self.arguments).envs(variables.iter().copied());
        Controller::spawn(command, folder.join(format!("tenon-{}.log", self.spawned.fetch_add(1, Ordering::Relaxed))))
    }
}

/// Dereferences to its [`ControlPlane`], and through that to a [`crate::Cluster`].
pub struct TestBed {
    pub controller: Controller,
    pub aws: Aws,
    pub nodes: Nodes,
    launcher: Launcher,
    plane: ControlPlane,
}

impl TestBed {
    /// Starts another replica, without waiting for it.
    pub fn spawn_controller(&self, variables: &[(&str, &str)]) -> Controller {
        self.launcher.spawn(self.folder(), variables)
    }

    /// The binary, with the controller's variables but the administrator's kubeconfig.
    pub fn command(&self) -> Command {
        let mut command = self.launcher.command();
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    /// Runs a command such as `explain pod/job` to its end.
    pub fn tenon(&self, arguments: &[&str]) -> Output {
        run(self.command().args(arguments))
    }
}

impl Deref for TestBed {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

impl Drop for TestBed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.aws.print_state();
            eprintln!("--- nodes\n{}", self.nodes.notes().join("\n"));
        }
    }
}
