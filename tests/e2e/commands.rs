//! The commands that read a live cluster: `explain`, `plan --from-cluster` and `doctor`.

use std::{collections::BTreeSet, time::Duration};

use tenon_testbed::aws::PlacementGroup;
use tenon_testbed::{Boot, Driver, Object, TestBed, Value, eventually, json, run, stays};

use crate::manifests::{claim_pod, cpu_pod, deployment, pool};
use crate::setup;

const READER: &str = "
{apiVersion: v1, kind: ServiceAccount, metadata: {name: reader}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader},
 rules: [{apiGroups: ['*'], resources: ['*'], verbs: [get, list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: reader},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader},
 subjects: [{kind: ServiceAccount, name: reader, namespace: default}]}
";

pub(crate) fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

#[tokio::test]
async fn explain_and_plan_answer_with_read_access_alone() {
    let bed = setup().driver(Driver::NvidiaDra).apply(READER).start().await;
    let kubeconfig = bed.kubeconfig_for("default", "reader").await;
    // Without the controller's variables, as on a laptop.
    let tenon = |args: &[&str]| run(bed.command().env("KUBECONFIG", &kubeconfig).env_remove("CLUSTER_NAME").args(args));

    let mut pool = pool("gpu", &["g4dn"]);
    pool["spec"]["limits"] = json!({"cpu": "1000"});
    let mut huge = cpu_pod("huge");
    huge["spec"]["containers"][0]["resources"]["requests"]["memory"] = "2Ti".into();
    bed.nodes.boot(Boot { driver_delay: Duration::from_hours(1), ..Boot::default() });
    bed.apply_all(&[pool, huge, claim_pod("job", "one-gpu")]).await;
    let claim = bed
        .wait_any("nodeclaim", |claim| claim.condition("Initialized").text("/message").contains("gpu.nvidia.com"))
        .await;
    bed.wait_event("huge", "InsufficientResources").await;

    let explain = |target: &str| tenon(&["explain", target, "--no-aws"]).success();
    assert_says(
        &explain("pod/job"),
        &[&format!("It waits for NodeClaim {}", claim.name()), "gpu.nvidia.com", "It is replaced in 1"],
    );
    assert_says(
        &explain("pod/huge"),
        &["No node can be launched", "needs 2Ti of memory", "What to do", "ago  FailedScheduling"],
    );
    for target in [format!("nodeclaim/{}", claim.name()), format!("node/{}", claim.text("/status/nodeName"))] {
        assert_says(&explain(&target), &["for its node to become usable", "It is a g4dn.xlarge"]);
    }
    assert_says(&explain("nodepool/gpu"), &["It has 1 node (1 starting", "4 of 1000 cpu", "It cannot run huge"]);
    let missing = tenon(&["explain", "pod/jobb", "--no-aws"]);
    assert_eq!(missing.code, Some(2));
    assert_says(&missing.stderr, &["did you mean default/job?"]);

    let more = bed.folder().join("more.json");
    std::fs::write(&more, deployment(&claim_pod("more", "one-gpu"), 2).to_string()).unwrap();
    let planned = tenon(&["plan", "--from-cluster", "-f", more.to_str().unwrap(), "-o", "json"]);
    let plan: Value = serde_json::from_str(&planned.stdout).unwrap();
    assert_eq!((planned.code, &plan["warnings"]), (Some(3), &json!([])));
    assert_eq!((plan.items("/nodes").len(), &plan["pricePerHour"]), (2, &json!(1.052)), "{plan}");
    assert_eq!(plan["existing"][0]["pods"], json!(["default/job"]));
    assert_eq!(bed.aws.launches().len(), 1);

    let node = claim.text("/status/nodeName");
    bed.nodes.change(node, |boot| boot.driver_delay = Duration::ZERO);
    bed.wait("nodeclaim", claim.name(), |claim| claim.is("Initialized")).await;
    bed.wait_bound("job").await;
    assert_says(&explain(&format!("node/{node}")), &["It stays: pod default/job runs on a GPU", "It runs job"]);
    assert_says(&explain("ec2nodeclass/default"), &["gpu"]);
    let status: Value = serde_json::from_str(&tenon(&["status", "--no-aws", "-o", "json"]).success()).unwrap();
    let fields = ["name", "nodePool", "instanceType", "pricePerHour", "gpus", "gpusUsed"];
    assert_eq!(json!(fields.map(|it| &status["nodes"][0][it])), json!([node, "gpu", "g4dn.xlarge", 0.526, 1, 1]));
    bed.kubectl(&["cordon", node]).success();
    assert_says(&explain(&format!("node/{node}")), &["cordon"]);
    bed.kubectl(&["uncordon", node]).success();
    let consolidated = tenon(&["plan", "--from-cluster", "--consolidate", "--no-aws"]).stdout;
    assert_says(&consolidated, &[node, "Nothing to consolidate. The pools' nodes cost $0.526 an hour"]);
}

/// Each edit is previewed, applied and undone. The pool's budget is 0, so no node is replaced meanwhile.
#[tokio::test]
async fn the_preview_of_an_edit_names_the_nodes_that_then_drift() {
    let bed = setup().driver(Driver::NvidiaDra).start().await;
    let mut pool = pool("gpu", &["g4dn", "m6i"]);
    pool["spec"]["disruption"]["budgets"] = json!([{"nodes": "0"}]);
    let mut large = cpu_pod("large");
    large["spec"]["nodeSelector"] = json!({"karpenter.k8s.aws/instance-family": "m6i"});
    bed.apply_all(&[pool, claim_pod("job", "one-gpu"), large]).await;
    tokio::join!(bed.wait_bound("job"), bed.wait_bound("large"));
    let spec = bed.get("ec2nodeclass", "default").await["spec"].clone();
    let twin = json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "twin"}, "spec": spec});
    bed.apply_object(&twin).await;
    let group = PlacementGroup { id: "pg-01".into(), name: "tight".into(), strategy: "cluster".into() };
    bed.aws.account().placement_groups.push(group);

    let machine = |spec: Value| ("nodepool", "gpu", json!({"template": {"spec": spec}}));
    let class = |spec: Value| ("ec2nodeclass", "default", spec);
    let family = json!([{"key": "karpenter.k8s.aws/instance-family", "operator": "In", "values": ["m6i"]}]);
    let edits = [
        (
            ("nodepool", "gpu", json!({"weight": 5, "limits": {"cpu": "1"}, "disruption": {"consolidateAfter": "9h"}})),
            0,
        ),
        (("nodepool", "gpu", json!({"template": {"metadata": {"labels": {"team": "a"}}}})), 2),
        (machine(json!({"requirements": family})), 1),
        (machine(json!({"taints": [{"key": "team", "effect": "NoSchedule"}]})), 2),
        (machine(json!({"terminationGracePeriod": "1h"})), 2),
        (machine(json!({"startupTaints": [{"key": "team", "effect": "NoSchedule"}]})), 2),
        (machine(json!({"expireAfter": "100h"})), 2),
        (machine(json!({"nodeClassRef": {"name": "twin"}})), 2),
        (("nodepool", "gpu", json!({"template": {"metadata": {"annotations": {"team": "a"}}}})), 2),
        (class(json!({"ipPrefixCount": 1})), 0),
        (class(json!({"role": "other"})), 2),
        (class(json!({"role": null, "instanceProfile": "other"})), 2),
        (class(json!({"amiFamily": "Custom"})), 2),
        (class(json!({"userData": "#!/bin/sh\n"})), 2),
        (class(json!({"blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "50Gi"}}]})), 2),
        (
            class(
                json!({"networkInterfaces": [{"networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "interface"}]}),
            ),
            2,
        ),
        (class(json!({"metadataOptions": {"httpPutResponseHopLimit": 2}})), 2),
        (class(json!({"connectionTracking": {"udpTimeout": 40}})), 2),
        (class(json!({"cpuOptions": {"nestedVirtualization": "disabled"}})), 2),
        (class(json!({"associatePublicIPAddress": false})), 2),
        (class(json!({"detailedMonitoring": true})), 2),
        (class(json!({"context": "other"})), 2),
        (class(json!({"placementGroupSelector": {"name": "tight"}})), 2),
        (class(json!({"securityGroupSelectorTerms": [{"id": "sg-01"}]})), 0),
        (class(json!({"capacityReservationSelectorTerms": [{"tags": {"team": "a"}}]})), 0),
        (class(json!({"tags": {"team": "a"}})), 2),
        (class(json!({"kubelet": {"maxPods": 20}})), 2),
        (class(json!({"instanceStorePolicy": "RAID0"})), 2),
        (class(json!({"amiSelectorTerms": [{"alias": "al2023@v20260102"}]})), 2),
        (class(json!({"subnetSelectorTerms": [{"tags": {"karpenter.sh/discovery": "*"}}]})), 0),
    ];
    let file = bed.folder().join("edited.json");
    for ((kind, name, spec), count) in edits {
        let (stored, patch) = (bed.get(kind, name).await, json!({"spec": spec}));
        let edit = ["patch", kind, name, "--type=merge", "--dry-run=client", "-o", "json", "-p", &patch.to_string()];
        std::fs::write(&file, bed.kubectl(&edit).success()).unwrap();
        let preview = |flags: &[&str]| -> Value {
            let plan = [&["plan", "--from-cluster", "-o", "json", "-f", file.to_str().unwrap()], flags].concat();
            serde_json::from_str(&bed.tenon(&plan).success()).unwrap()
        };
        let plan = preview(&[]);
        let named: BTreeSet<_> = plan.items("/drift").iter().map(|it| it.text("/node").to_owned()).collect();
        assert_eq!(named.len(), count, "{patch}: {plan}");
        assert!(plan.items("/drift").iter().all(|it| it["heldBy"].is_string()), "{plan}");
        if patch.to_string().contains("SelectorTerms") {
            assert!(preview(&["--no-aws"]).items("/warnings").iter().any(|it| it["reason"] == "DriftUnknown"));
        }

        let drifted = async || -> BTreeSet<_> {
            let claims = bed.list("nodeclaims").await;
            claims.iter().filter(|it| it.is("Drifted")).map(|it| it.text("/status/nodeName").to_owned()).collect()
        };
        bed.patch(kind, name, patch.clone()).await;
        eventually(&format!("the nodes of the preview drift by {patch}"), async || drifted().await == named).await;
        stays("no other node does", 1, async || drifted().await == named).await;
        let undo = json!([{"op": "replace", "path": "/spec", "value": stored["spec"]}]).to_string();
        bed.kubectl(&["patch", kind, name, "--type=json", "-p", &undo]).success();
        eventually("the drift is undone", async || drifted().await.is_empty()).await;
    }
}

fn faults(bed: &TestBed) -> (Option<i32>, String) {
    let output = bed.tenon(&["doctor", "-o", "json"]);
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{}", output.stderr));
    let findings = report.items("/findings").iter().filter(|finding| finding["level"] != "ok");
    assert!(findings.clone().all(|finding| finding["fix"].is_string()), "{report}");
    let line = |it: &Value| format!("{} {}: {}\n", it.text("/level"), it.text("/subject"), it.text("/message"));
    (output.code, findings.map(line).collect())
}

#[tokio::test]
async fn doctor_passes_a_sound_cluster_and_names_each_fault() {
    let bed = setup().driver(Driver::NvidiaDra).leader_election().set("settings.interruptionQueue=demo").start().await;
    bed.apply_all(&[pool("gpu", &["g5"])]).await;
    bed.wait("nodepool", "gpu", |pool| pool.is("Ready")).await;
    // The controller runs beside the cluster here, so its Deployment has no pod that could be ready.
    let no_replica = "fault Controller: Deployment kube-system/tenon has no ready replica\n";
    assert_eq!(faults(&bed), (Some(3), no_replica.to_owned()));
    assert_says(
        &bed.tenon(&["doctor"]).stdout,
        &["the NVIDIA DRA driver will run on g5", "by dry run", "has the rights"],
    );

    let mut tainted = pool("tainted", &["g6"]);
    tainted["spec"]["template"]["spec"]["taints"] = json!([{"key": "team", "effect": "NoSchedule"}]);
    let mut lost = bed.get("ec2nodeclass", "default").await;
    lost["spec"]["subnetSelectorTerms"] = json!([{"tags": {"no": "such"}}]);
    let lost = json!({"apiVersion": lost["apiVersion"], "kind": lost["kind"], "metadata": {"name": "lost"}, "spec": lost["spec"]});
    bed.apply_all(&[tainted, lost]).await;
    bed.apply(&Driver::NvidiaPlugin.manifest()).await;
    let mut rules = bed.get("clusterrole", "tenon").await["rules"].clone();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["pods/eviction"]));
    bed.patch("clusterrole", "tenon", json!({"rules": rules})).await;
    let owned = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "karpenter-crd"}}});
    bed.patch("customresourcedefinition", "nodeclaims.karpenter.sh", owned).await;
    bed.aws.deny("CreateFleet");

    assert_says(
        &faults(&bed).1,
        &[
            "warning CRDs: the Helm release karpenter-crd owns the CRD of NodeClaim: uninstalling it deletes every NodeClaim",
            "fault RBAC: ServiceAccount kube-system/tenon may not create pods/eviction\n",
            "fault EC2NodeClass/default: CreateFleet: UnauthorizedOperation",
            "fault EC2NodeClass/lost: no subnet matches",
            "fault NodePool/gpu: both the NVIDIA device plugin and the NVIDIA DRA driver will run on g5",
            "fault NodePool/tainted: no driver will run on g6: DaemonSet",
        ],
    );
}
