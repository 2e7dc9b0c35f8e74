//! A real Kubernetes control plane in a temporary folder.

mod flags;

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::process::{Scratch, tail};
use crate::{Cluster, Object, Output, Port, Process, eventually, run, tool};

const AUDIT_POLICY: &str = "apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules: [{level: Metadata, userGroups: ['system:serviceaccounts']}]";

#[derive(Debug, Clone)]
pub struct ControlPlaneOptions {
    pub scheduler: bool,
    /// Makes pods from workloads and claims from templates, and collects garbage.
    pub controller_manager: bool,
    /// Whether `resource.k8s.io` is served, with taints, counters, shares and extended resources.
    pub dra: bool,
    /// Further gates, each as `Name=true`.
    pub feature_gates: Vec<String>,
}

impl Default for ControlPlaneOptions {
    fn default() -> Self {
        Self { scheduler: true, controller_manager: true, dra: true, feature_gates: Vec::new() }
    }
}

/// One finished request by a ServiceAccount, from the API server's audit log.
#[derive(Debug, Clone)]
pub struct AuditedRequest {
    pub verb: String,
    pub resource: String,
    pub uri: String,
    pub code: u64,
}

struct Ports {
    etcd: Port,
    etcd_peers: Port,
    api: Port,
}

/// Dereferences to its administrator's [`Cluster`]. Dropping it ends its processes.
pub struct ControlPlane {
    cluster: Cluster,
    options: ControlPlaneOptions,
    api_server: Mutex<Process>,
    others: Vec<Process>,
    ports: Ports,
    scratch: Scratch,
}

impl ControlPlane {
    pub async fn start() -> Self {
        Self::with(ControlPlaneOptions::default()).await
    }

    pub async fn with(options: ControlPlaneOptions) -> Self {
        let mut plane = Self::api_only(options).await;
        plane.start_components();
        plane
    }

    pub(crate) async fn api_only(options: ControlPlaneOptions) -> Self {
        let scratch = Scratch::new();
        let folder = &scratch.path;
        let ports = Ports { etcd: Port::reserve(), etcd_peers: Port::reserve(), api: Port::reserve() };
        let token = format!("{:032x}", rand::random::<u128>());
        scratch.write("tokens.csv", &format!("{token},admin,admin,system:masters"));
        scratch.write("signing.key", &signing_key());
        scratch.write("audit.yaml", AUDIT_POLICY);

        let others = vec![spawn(&flags::etcd(folder, &ports), folder)];
        let api_server = Mutex::new(spawn(&flags::api_server(folder, &ports, &options), folder));
        eventually("the API server has made its certificate", async || {
            api_server.lock().assert_running();
            folder.join("certs/apiserver.key").exists()
        })
        .await;
        let cluster = Cluster::connect(&write_kubeconfig(&scratch, &ports, "admin", &token)).await;
        wait_ready(&cluster, &api_server).await;
        Self { cluster, options, api_server, others, ports, scratch }
    }

    pub(crate) fn start_components(&mut self) {
        let folder = &self.scratch.path;
        if self.options.scheduler {
            self.others.push(spawn(&flags::scheduler(folder, &self.options), folder));
        }
        if self.options.controller_manager {
            self.others.push(spawn(&flags::controller_manager(folder, &self.options), folder));
        }
    }

    /// A client with connections of its own, for use on another runtime.
    pub async fn connect(&self) -> Cluster {
        Cluster::connect(&self.kubeconfig()).await
    }

    /// A folder for the test's own files, removed with the control plane.
    pub fn folder(&self) -> &Path {
        &self.scratch.path
    }

    pub fn url(&self) -> String {
        server_url(&self.ports)
    }

    /// The API server's certificate chain, as PEM in base64.
    pub fn certificate_authority(&self) -> String {
        certificate_authority(&self.scratch)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("admin.kubeconfig")
    }

    /// A kubeconfig with the rights of an existing ServiceAccount.
    pub async fn kubeconfig_for(&self, namespace: &str, account: &str) -> PathBuf {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let reply = self.post(&path, &json!({"spec": {"expirationSeconds": 604_800}})).await.expect("a token");
        write_kubeconfig(&self.scratch, &self.ports, account, reply.text("/status/token"))
    }

    pub fn kubectl(&self, args: &[&str]) -> Output {
        run(self.admin_command("kubectl").args(args))
    }

    pub fn helm(&self, args: &[&str]) -> Output {
        run(self.admin_command("helm").args(args))
    }

    /// Kills the API server and waits for a new one. Every watch breaks, and those that resume
    /// from before the restart are told that they have expired.
    pub async fn restart_api_server(&self) {
        let command = flags::api_server(self.folder(), &self.ports, &self.options);
        self.api_server.lock().kill();
        *self.api_server.lock() = spawn(&command, self.folder());
        wait_ready(&self.cluster, &self.api_server).await;
    }

    /// What ServiceAccounts have asked for so far, in order.
    pub fn audit(&self) -> Vec<AuditedRequest> {
        let log = fs::read_to_string(self.folder().join("audit.jsonl")).unwrap_or_default();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries
            .map(|entry| AuditedRequest {
                verb: entry.text("/verb").to_owned(),
                resource: entry.text("/objectRef/resource").to_owned(),
                uri: entry.text("/requestURI").to_owned(),
                code: entry["responseStatus"]["code"].as_u64().unwrap_or_default(),
            })
            .collect()
    }

    fn admin_command(&self, name: &str) -> Command {
        let mut command = Command::new(tool(name));
        command.env_clear().env("HOME", self.folder()).env("KUBECONFIG", self.kubeconfig()).env("GOGC", "off");
        command
    }

    fn print_state(&self) {
        for name in ["kube-scheduler", "kube-controller-manager"] {
            let log = fs::read_to_string(self.folder().join(format!("{name}.log"))).unwrap_or_default();
            eprintln!("--- {name}\n{}", tail(&log, 5));
        }
        let get = |lines, args: &[&str]| {
            let output = self.kubectl(&[&["get", "--all-namespaces", "--request-timeout=20s"], args].concat());
            eprintln!("--- {}\n{}", args[0], tail(&output.stdout, lines));
        };
        get(60, &["nodes,pods", "-o", "wide"]);
        get(30, &["resourceslices,resourceclaims"]);
        get(40, &["events", "--sort-by=.metadata.resourceVersion"]);
        let conditions = r#"jsonpath={range .items[*]}{.kind}/{.metadata.name}{"\n"}{range .status.conditions[*]}  {.type}={.status} {.reason} {.message}{"\n"}{end}{end}"#;
        get(80, &["ec2nodeclasses,nodepools,nodeclaims", "-o", conditions]);
        for request in self.audit().iter().filter(|request| request.code == 403).take(10) {
            eprintln!("--- forbidden: {} {}", request.verb, request.uri);
        }
    }
}

impl Deref for ControlPlane {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_state();
        }
    }
}

fn spawn(command: &Command, folder: &Path) -> Process {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default();
    Process::spawn(command, &folder.join(name).with_extension("log"))
}

async fn wait_ready(cluster: &Cluster, api_server: &Mutex<Process>) {
    eventually("the API server is ready", async || {
        api_server.lock().assert_running();
        cluster.read_text("/readyz").await.is_ok() && cluster.read("/api/v1/namespaces/default").await.is_ok()
    })
    .await;
}

fn server_url(ports: &Ports) -> String {
    format!("https://127.0.0.1:{}", ports.api.number)
}

fn certificate_authority(scratch: &Scratch) -> String {
    BASE64_STANDARD.encode(fs::read(scratch.path.join("certs/apiserver.crt")).expect("the server's certificate"))
}

fn write_kubeconfig(scratch: &Scratch, ports: &Ports, user: &str, token: &str) -> PathBuf {
    let cluster = json!({"server": server_url(ports), "certificate-authority-data": certificate_authority(scratch)});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "testbed", "cluster": cluster}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": user}}],
        "current-context": "testbed",
    });
    scratch.write(&format!("{user}.kubeconfig"), &config.to_string())
}

/// A P-256 key for signing ServiceAccount tokens: 32 random bytes in the DER frame of RFC 5915.
fn signing_key() -> String {
    const VERSION_AND_LENGTH: &[u8] = b"\x30\x31\x02\x01\x01\x04\x20";
    const CURVE: &[u8] = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
    let mut secret: [u8; 32] = rand::random();
    // The secret must be below the order of the curve.
    secret[0] &= 0x7f;
    let der = BASE64_STANDARD.encode([VERSION_AND_LENGTH, &secret, CURVE].concat());
    format!("-----BEGIN EC PRIVATE KEY-----\n{der}\n-----END EC PRIVATE KEY-----\n")
}
