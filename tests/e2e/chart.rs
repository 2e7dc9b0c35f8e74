//! The chart, from packaging to uninstalling.

use std::process::Command;

use tenon_testbed::{
    ControlPlane, ControlPlaneOptions, Driver, NAMESPACE, Object, Output, Setup, Value, documents, json, run, stays,
    tool,
};

use crate::{project_file, project_path};

fn chart() -> String {
    project_path("charts/tenon").display().to_string()
}

/// Helm with no cluster to talk to.
fn offline_helm(arguments: &[&str]) -> Output {
    let home = tempfile::tempdir().unwrap();
    run(Command::new(tool("helm")).env_clear().env("HOME", home.path()).args(arguments))
}

pub(crate) fn template(values: &str) -> Output {
    offline_helm(&["template", "tenon", &chart(), "--set", "settings.clusterName=demo", "--set", values])
}

pub(crate) fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}

#[test]
fn the_chart_has_the_version_of_the_binary() {
    let chart = &documents(&project_file("charts/tenon/Chart.yaml"))[0];
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}

#[test]
fn bad_values_are_refused_by_name() {
    for (values, complaint) in [
        ("settings.clusterName=", "settings.clusterName is required"),
        ("settings.batchIdleDuration=soon", "batchIdleDuration"),
        ("settings.preferencePolicy=Maybe", "preferencePolicy"),
        ("settings.featureGates.nodeRepair=1", "nodeRepair"),
        ("settings.devicePluginConfigMap=plugin", "devicePluginConfigMap"),
        ("controller.metrics.port=70000", "port"),
    ] {
        let output = template(values);
        assert!(output.code != Some(0) && output.stderr.contains(complaint), "{values}: {}", output.stderr);
    }
}

#[test]
fn an_unknown_key_gets_a_warning_and_no_known_one_does() {
    assert!(!template("podLabels.anything=goes").success().contains("WARNING"));
    let slips = ["settings.interuptionQueue", "settings.featureGates.repair", "controller.image.name", "replica"];
    let values = slips.map(|key| format!("{key}=true")).join(",") + ",settings.clusterName=demo";
    let installed = offline_helm(&["install", "tenon", &chart(), "--dry-run=client", "--set", &values]).success();
    let (manifests, notes) = installed.split_once("NOTES:").unwrap();
    for warning in slips.map(|key| format!("WARNING: \"{key}\" is not a value of this chart")) {
        assert!(notes.contains(&warning) && manifests.contains(&format!("# {warning}")), "{warning}: {notes}");
    }
}

#[test]
fn karpenters_place_for_the_reboot_gate_works_too() {
    assert!(template("settings.awsFeatureGates.rebootForRepair=true").success().contains("RebootForRepair=true"));
}

#[test]
fn the_right_to_the_lease_follows_its_name_and_namespace() {
    let values = "controller.env[0].name=LEADER_ELECTION_NAMESPACE,controller.env[0].value=locks,\
                  controller.env[1].name=LEADER_ELECTION_NAME,controller.env[1].value=ours";
    let objects = documents(&template(values).success());
    let in_locks = |kind| objects.iter().find(|it| it["kind"] == kind && it["metadata"]["namespace"] == "locks");
    let (role, binding) = (in_locks("Role").unwrap(), in_locks("RoleBinding").unwrap());
    assert_eq!(role["rules"][1]["resourceNames"], json!(["ours"]));
    assert_eq!(binding.text("/roleRef/name"), role.name());
}

#[test]
fn every_variable_that_the_chart_sets_is_one_that_the_binary_reads() {
    let values = "settings.clusterEndpoint=https://example.com,settings.clusterCABundle=x,settings.interruptionQueue=q,\
                  settings.ignoreDRARequests=true,settings.devicePluginConfigMap=gpu/plugin";
    let objects = documents(&template(values).success());
    let help = run(Command::new(env!("CARGO_BIN_EXE_tenon")).env_clear().args(["run", "--help"])).success();
    for variable in of_kind(&objects, "Deployment").items("/spec/template/spec/containers/0/env") {
        assert!(help.contains(&format!("{}=", variable.text("/name"))), "tenon run ignores {variable}");
    }
}

#[test]
fn the_monitoring_objects_carry_the_files_and_select_the_service() {
    let values = "serviceMonitor.enabled=true,serviceMonitor.endpointConfig.interval=5s,prometheusRule.enabled=true,\
                  dashboard.enabled=true";
    let objects = documents(&template(values).success());
    let (monitor, service) = (&of_kind(&objects, "ServiceMonitor")["spec"], of_kind(&objects, "Service"));
    let mut selector = monitor["selector"]["matchLabels"].as_object().unwrap().iter();
    assert!(selector.all(|(key, value)| value == service.label(key)));
    assert_eq!(service.label(monitor.text("/jobLabel")), "tenon");
    assert_eq!(monitor.text("/endpoints/0/port"), service.text("/spec/ports/0/name"));
    assert_eq!(monitor.text("/endpoints/0/interval"), "5s");
    let file = |name| project_file(&format!("charts/tenon/monitoring/{name}"));
    assert_eq!(of_kind(&objects, "PrometheusRule")["spec"], documents(&file("alerts.yaml"))[0]);
    assert_eq!(of_kind(&objects, "ConfigMap")["data"]["tenon.json"], file("dashboard.json"));
}

#[tokio::test]
async fn karpenters_values_give_objects_that_a_restricted_namespace_accepts() {
    let options = ControlPlaneOptions { scheduler: false, controller_manager: false, ..ControlPlaneOptions::default() };
    let plane = ControlPlane::with(options).await;
    plane
        .apply("{apiVersion: v1, kind: Namespace, metadata: {name: ops, labels: {pod-security.kubernetes.io/enforce: restricted}}}")
        .await;
    // Another chart's CRD of the same name, as where Karpenter was installed first.
    let mut theirs = documents(&project_file("charts/tenon/crds/karpenter.sh_nodepools.yaml")).remove(0);
    theirs["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = json!("theirs");
    plane.apply_object(&theirs).await;

    let values = project_path("tests/e2e/karpenter-values.yaml");
    // Helm 3 always leaves such a CRD alone, and lacks the flag.
    let keep_crds = (!plane.helm(&["version", "--short"]).stdout.starts_with("v3")).then_some("--server-side=false");
    let install = ["install", "tenon", &chart(), "-n", "ops", "-f", values.to_str().unwrap()];
    plane.helm(&[&install, keep_crds.as_slice()].concat()).success();

    let crd = plane.get("customresourcedefinition", theirs.name()).await;
    assert_eq!(crd.text("/spec/versions/0/schema/openAPIV3Schema/description"), "theirs");
    plane.get("customresourcedefinition", "deviceprofiles.tenon.sh").await;
    let account = plane.get("serviceaccount", "ops/karpenter").await;
    assert_eq!(account.annotation("eks.amazonaws.com/role-arn"), "arn:aws:iam::111122223333:role/karpenter");

    let template = &plane.get("deployment", "ops/tenon").await["spec"]["template"];
    let levels = template.items("/spec/containers/0/env").iter().filter(|variable| variable["name"] == "LOG_LEVEL");
    assert_eq!(levels.map(|variable| variable.text("/value")).collect::<Vec<_>>(), ["debug"]);
    let metadata = json!({"name": "replica", "namespace": "ops"});
    plane
        .apply_object(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}))
        .await;
}

#[tokio::test]
async fn the_packaged_chart_installs_upgrades_and_uninstalls_without_ending_a_node() {
    let folder = tempfile::tempdir().unwrap();
    offline_helm(&["package", &chart(), "--destination", folder.path().to_str().unwrap()]).success();
    let package = folder.path().join(format!("tenon-{}.tgz", env!("CARGO_PKG_VERSION")));
    let bed = Setup::new(env!("CARGO_BIN_EXE_tenon"), &package).driver(Driver::NvidiaDra).start().await;
    bed.apply(&project_file("config/samples/gpu-claim.yaml")).await;
    let node = bed.wait_bound("job").await;

    bed.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &format!("{}/crds", chart())]).success();
    let upgrade =
        ["upgrade", "tenon", package.to_str().unwrap(), "-n", NAMESPACE, "--reuse-values", "--set", "replicas=1"];
    bed.helm(&upgrade).success();
    let is_replica = |pod: &Value| pod.label("app.kubernetes.io/name") == "tenon";
    let replica =
        bed.wait_any("pod", |pod| is_replica(pod) && pod.condition("PodScheduled")["status"] == "False").await;
    // The controller neither runs on its own node nor launches one for itself.
    bed.wait_event(replica.name(), "karpenter.sh/nodepool").await;

    bed.helm(&["uninstall", "tenon", "-n", NAMESPACE]).success();
    assert!(bed.controller.terminate().await.success());
    bed.wait_gone("pod", &replica.key()).await;
    stays("the node, its NodeClaim and its pod are untouched", 3, async || {
        let kept =
            [bed.list("nodeclaims").await, vec![bed.get("node", node.name()).await, bed.get("pod", "job").await]];
        kept.concat().iter().filter(|object| !object.is_deleting()).count() == 3
    })
    .await;
    assert_eq!((bed.aws.launches().len(), bed.aws.instances().len()), (1, 1));
}

#[test]
fn the_workflows_pass_actionlint() {
    run(Command::new(tool("actionlint")).arg(project_path(".github/workflows/release.yaml"))).success();
}
