//! The command lines of the four programs.

use std::path::Path;
use std::process::Command;

use super::{ControlPlaneOptions, Ports};
use crate::tool;

const DRA_GATES: &str =
    "DRADeviceTaints=true,DRAPartitionableDevices=true,DRAConsumableCapacity=true,DRAExtendedResource=true";

/// Those that pods, claims, volumes and nodes depend on. The rest would only slow the start.
const CONTROLLERS: &str = "daemonset,deployment,replicaset,statefulset,job,disruption,garbagecollector,podgc,\
    namespace,nodelifecycle,taint-eviction-controller,ephemeral-volume,persistentvolume-binder,pvc-protection,\
    pv-protection";

fn go_program(name: &str) -> Command {
    let mut command = Command::new(tool(name));
    // Tests are short of processor time, not of memory.
    command.env("GOGC", "300");
    command
}

fn component(name: &str, options: &ControlPlaneOptions) -> Command {
    let mut command = go_program(name);
    command.args(["--profiling=false", "--bind-address=127.0.0.1"]);
    command.args(options.dra.then(|| format!("--feature-gates={DRA_GATES}")));
    command.args(options.feature_gates.iter().map(|gate| format!("--feature-gates={gate}")));
    command
}

fn client_component(name: &str, folder: &Path, options: &ControlPlaneOptions) -> Command {
    let mut command = component(name, options);
    command.arg("--kubeconfig").arg(folder.join("admin.kubeconfig"));
    command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=2000"]);
    command
}

pub(super) fn etcd(folder: &Path, ports: &Ports) -> Command {
    let (clients, peers) = (ports.etcd.url(), ports.etcd_peers.url());
    let mut command = go_program("etcd");
    command.arg("--data-dir").arg(folder.join("etcd"));
    command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    command.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
    command.arg(format!("--initial-cluster=default={peers}"));
    // The only member need not wait a second to elect itself.
    command.args(["--heartbeat-interval=20", "--election-timeout=100"]);
    command
}

pub(super) fn api_server(folder: &Path, ports: &Ports, options: &ControlPlaneOptions) -> Command {
    let mut command = component("kube-apiserver", options);
    for (flag, file) in [
        ("--cert-dir", "certs"),
        ("--token-auth-file", "tokens.csv"),
        ("--service-account-key-file", "signing.key"),
        ("--service-account-signing-key-file", "signing.key"),
        ("--audit-policy-file", "audit.yaml"),
        ("--audit-log-path", "audit.jsonl"),
    ] {
        command.arg(flag).arg(folder.join(file));
    }
    command.arg(format!("--etcd-servers={}", ports.etcd.url()));
    command.arg(format!("--secure-port={}", ports.api.number));
    command.args([
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.100.0.0/16,fd00:100::/108",
        "--allow-privileged=true",
        "--enable-priority-and-fairness=false",
        // So that a Pod or a Node is usable as soon as it is written.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        if options.dra {
            "--runtime-config=resource.k8s.io/v1alpha3=true"
        } else {
            "--runtime-config=resource.k8s.io/v1=false"
        },
    ]);
    command
}

pub(super) fn scheduler(folder: &Path, options: &ControlPlaneOptions) -> Command {
    let mut command = client_component("kube-scheduler", folder, options);
    command.args((!options.dra).then_some("--feature-gates=DynamicResourceAllocation=false"));
    command
}

pub(super) fn controller_manager(folder: &Path, options: &ControlPlaneOptions) -> Command {
    let mut command = client_component("kube-controller-manager", folder, options);
    let for_devices = if options.dra { ",resource-claim-controller,device-taint-eviction-controller" } else { "" };
    command.arg(format!("--controllers={CONTROLLERS}{for_devices}"));
    command.arg("--flex-volume-plugin-dir").arg(folder.join("flex"));
    // Simulated nodes send no heartbeats: they write their conditions when these change.
    command.args(["--node-monitor-grace-period=24h", "--node-startup-grace-period=24h", "--node-monitor-period=1s"]);
    command
}
