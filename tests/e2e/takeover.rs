//! Taking a cluster over from Karpenter, whose objects are made here as it would leave them.

use std::process::Command;

use tenon_testbed::aws::ImageFamily;
use tenon_testbed::{
    Boot, ControlPlane, ControlPlaneOptions, Object, TestBed, Value, documents, json, run, stays, tool,
};

use crate::manifests::{class, cpu_pod, deployment, node_claim, pool};
use crate::{bare_setup, project_file, project_path, setup};

const KARPENTER: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: karpenter, namespace: kube-system, labels: {app.kubernetes.io/name: karpenter}}
spec:
  selector: {matchLabels: {app: karpenter}}
  template:
    metadata: {labels: {app: karpenter}}
    spec:
      serviceAccountName: karpenter
      containers:
        - name: controller
          image: karpenter
          env:
            - {name: CLUSTER_NAME, value: demo}
            - {name: RESERVED_ENIS, value: '1'}
            - {name: VM_MEMORY_OVERHEAD_PERCENT, value: '0.09'}
            - {name: BATCH_MAX_DURATION, value: 10s}
            - {name: NO_PROXY, value: '10.0.0.0/8,.internal'}
            - {name: FEATURE_GATES, value: 'ReservedCapacity=true,SpotToSpotConsolidation=true'}
";

/// Stops the controller, and replaces its marks with Karpenter's.
async fn leave_as_karpenter(bed: &TestBed) {
    bed.controller.kill();
    for kind in ["nodepools", "ec2nodeclasses", "nodeclaims"] {
        for object in bed.list(kind).await {
            let own = object["metadata"]["annotations"].as_object().into_iter().flatten();
            let mut annotations: Value = own
                .filter(|(key, _)| key.starts_with("tenon.sh/"))
                .map(|(key, _)| (key.clone(), Value::Null))
                .collect();
            let hashes = [("karpenter.sh/nodepool-hash", "v3"), ("karpenter.k8s.aws/ec2nodeclass-hash", "v6")];
            for (key, version) in hashes {
                annotations[key] = json!("1234567890");
                annotations[format!("{key}-version")] = json!(version);
            }
            bed.patch(kind, object.name(), json!({"metadata": {"annotations": annotations}})).await;
        }
    }
}

#[tokio::test]
async fn a_node_on_either_selected_image_stays_and_doctor_warns_of_the_way_back() {
    let bed = bare_setup().env("SWEEP_INTERVAL", "1s").start().await;
    let add_image = |variant: &str| {
        let name = format!("amazon-eks-node-al2023-x86_64-{variant}-1.34-v20260101");
        bed.aws.account().images.add(&name, ImageFamily::Al2023, variant == "nvidia").id.clone()
    };
    let standard = add_image("standard");
    let both = json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"name": "amazon-eks-node-al2023-*"}]});
    bed.apply_all(&[class("default", both), pool("gpu", &["g5"]), deployment(&cpu_pod("web"), 1)]).await;
    bed.wait_all_bound("app=web", 1).await;
    let claim = bed.wait_any("nodeclaim", |claim| claim.is("Initialized")).await;
    leave_as_karpenter(&bed).await;

    let nvidia = add_image("nvidia");
    bed.controller.restart().await;
    bed.wait("ec2nodeclass", "default", |class| class.items("/status/amis").len() == 2).await;
    stays("the node has not drifted", 3, async || !bed.get("nodeclaim", claim.name()).await.is("Drifted")).await;
    let doctor = || bed.tenon(&["doctor", "--no-aws"]).stdout;
    assert!(!doctor().contains("AMIDrift"));

    bed.apply_object(&node_claim("new", "g5.xlarge")).await;
    bed.wait("nodeclaim", "new", |claim| claim.is("Launched")).await;
    assert_eq!(bed.aws.launches().into_iter().map(|it| it.image_id).collect::<Vec<_>>(), [standard, nvidia]);
    assert!(doctor().contains("handing back to Karpenter would replace 1 GPU node for AMIDrift"), "{}", doctor());
}

#[tokio::test]
async fn a_replacement_that_karpenter_had_in_flight_is_not_bought_again() {
    let bed = setup().start().await;
    bed.apply_all(&[pool("cpu", &["m6i"]), deployment(&cpu_pod("web"), 1)]).await;
    bed.wait_all_bound("app=web", 1).await;
    let old = bed.wait_any("nodeclaim", |claim| claim.is("Initialized")).await;
    bed.nodes.boot(Boot { never_joins: true, ..Boot::default() });
    let mut new = node_claim("replacement", "m6i.large");
    new["metadata"]["labels"] = json!({"karpenter.sh/nodepool": "cpu"});
    new["metadata"]["ownerReferences"] = old["metadata"]["ownerReferences"].clone();
    bed.apply_object(&new).await;
    let is_launched = |claim: &Value| claim.is("Launched") && claim.annotation("tenon.sh/launch").is_empty();
    let new = bed.wait("nodeclaim", "replacement", is_launched).await;
    leave_as_karpenter(&bed).await;

    let mut conditions = bed.get("nodeclaim", old.name()).await.items("/status/conditions").to_vec();
    for (kind, reason) in [("Drifted", "NodePoolDrifted"), ("DisruptionReason", "Drifted")] {
        let since = &new["metadata"]["creationTimestamp"];
        conditions.retain(|condition| condition["type"] != kind);
        conditions.push(
            json!({"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": since}),
        );
    }
    bed.patch_status("nodeclaim", old.name(), json!({"conditions": conditions})).await;
    let taints = json!([{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]);
    bed.patch("node", old.text("/status/nodeName"), json!({"spec": {"taints": taints}})).await;

    bed.controller.restart().await;
    stays("the old node waits for the one replacement", 6, async || {
        bed.aws.launches().len() == 2 && !bed.get("nodeclaim", old.name()).await.is_deleting()
    })
    .await;
    let node = bed.aws.launches()[1].node_name();
    bed.nodes.change(&node, |boot| boot.never_joins = false);
    bed.wait_gone("nodeclaim", old.name()).await;
    assert_eq!(bed.wait_all_bound("app=web", 1).await[0].node_name(), Some(&*node));
    assert_eq!(bed.aws.launches().len(), 2);
}

#[tokio::test]
async fn doctors_commands_install_tenon_beside_karpenter_with_its_settings() {
    let options = ControlPlaneOptions { scheduler: false, controller_manager: false, ..ControlPlaneOptions::default() };
    let plane = ControlPlane::with(options).await;
    let with_tools = |program: &str| {
        let folders = ["helm", "kubectl"].map(|name| tool(name).parent().unwrap().to_owned());
        let mut command = Command::new(program);
        command.env_clear().env("HOME", plane.folder()).env("KUBECONFIG", plane.kubeconfig());
        command.env("PATH", std::env::join_paths(folders).unwrap()).current_dir(project_path(""));
        command
    };
    let doctor = |arguments: &[&str]| {
        let output = run(with_tools(env!("CARGO_BIN_EXE_tenon")).args(["doctor", "-o", "json"]).args(arguments));
        serde_json::from_str::<Value>(&output.stdout).unwrap_or_else(|_| panic!("{}", output.stderr))["findings"].take()
    };
    let about = |subject: &str, findings: Value| -> Vec<Value> {
        findings.items("").iter().filter(|finding| finding["subject"] == subject).cloned().collect()
    };
    let follow = |finding: &Value| {
        let is_helm_3 = plane.helm(&["version", "--short"]).stdout.starts_with("v3");
        let fix = finding.text("/fix");
        let fix = if is_helm_3 { fix.replace(" --server-side=false", "") } else { fix.to_owned() };
        run(with_tools("/bin/sh").args(["-c", &fix])).success();
    };

    for file in ["karpenter.sh_nodepools", "karpenter.sh_nodeclaims", "karpenter.k8s.aws_ec2nodeclasses"] {
        let mut theirs = documents(&project_file(&format!("charts/tenon/crds/{file}.yaml"))).remove(0);
        theirs["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = json!("theirs");
        plane.apply_object(&theirs).await;
        plane.wait("customresourcedefinition", theirs.name(), |crd| crd.is("Established")).await;
    }
    // Nothing names the cluster yet, so doctor stops before it would call AWS.
    assert_eq!(about("AWS", doctor(&[]))[0]["fix"], "pass --cluster-name, or --no-aws");

    plane.apply(KARPENTER).await;
    let findings = doctor(&["--no-aws"]);
    follow(&about("CRDs", findings.clone())[0]);
    follow(&about("Controller", findings)[0]);
    let crd = plane.get("customresourcedefinition", "nodepools.karpenter.sh").await;
    assert_eq!(crd.text("/spec/versions/0/schema/openAPIV3Schema/description"), "theirs");
    let pod = plane.get("deployment", "kube-system/tenon").await["spec"]["template"]["spec"].take();
    assert_eq!(pod["serviceAccountName"], "karpenter");
    for (name, value) in [("RESERVED_ENIS", "1"), ("NO_PROXY", "10.0.0.0/8,.internal"), ("BATCH_MAX_DURATION", "5s")] {
        assert!(pod.items("/containers/0/env").contains(&json!({"name": name, "value": value})), "{pod}");
    }
    assert_eq!(about("Karpenter", doctor(&["--no-aws"]))[0]["level"], "ok");

    plane.apply(&KARPENTER.replace("value: '1'", "value: '2'")).await;
    let differs = about("Karpenter", doctor(&["--no-aws"])).remove(0);
    assert_eq!(differs["message"], "its reservedENIs is 2, and Tenon's is 1");
    follow(&differs);
    assert_eq!(about("Karpenter", doctor(&["--no-aws"]))[0]["level"], "ok");
}
