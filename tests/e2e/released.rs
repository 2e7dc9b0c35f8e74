//! What a release offered keeps working, and what it stored can be read. `tests/released` holds the records, which the
//! two ignored tests here make. The simulator's `released` scenario has today's controller finish the stored work.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use tenon_testbed::{Boot, Driver, Fault, Object, TestBed, Value, documents, eventually, json};

use crate::manifests::{cpu_pod, deployment, gpu_pod, in_pool, pool, requiring};
use crate::requests::ask_atomic;
use crate::{project_file, project_path, setup};

const INTERFACE: &str = "tests/released/interface.txt";
const STATE: &str = "tests/released/state.json";
const STORED_KINDS: [&str; 9] = [
    "daemonsets",
    "ec2nodeclasses",
    "nodepools",
    "podtemplates",
    "provisioningrequests",
    "nodeclaims",
    "nodes",
    "replicasets",
    "pods",
];

/// A running job, and a pod that fits nowhere.
async fn busy_bed() -> TestBed {
    let bed = setup().driver(Driver::NvidiaPlugin).env("SWEEP_INTERVAL", "1s").env("INSTANCE_VISIBILITY_DELAY", "1s");
    let bed = bed.start().await;
    bed.apply_all(&[pool("gpu", &["g4dn"]), gpu_pod("job", 1), gpu_pod("huge", 16)]).await;
    bed.wait_bound("job").await;
    bed.wait_any("nodeclaim", |claim| claim.is("Initialized")).await;
    bed.wait("pod", "huge", |pod| pod.condition("PodScheduled")["reason"] == "Unschedulable").await;
    bed
}

#[tokio::test]
async fn the_release_s_interface_is_still_offered_and_its_instances_are_known_by_their_tags() {
    let bed = busy_bed().await;
    let (offered, recorded) = (interface(&bed, &project_path("")), project_file(INTERFACE));
    assert_eq!(recorded.lines().filter(|line| !offered.contains(*line)).collect::<Vec<_>>(), [""; 0]);

    // Only an instance that the controller knows for its own is ended as an orphan.
    let (state, own) = (serde_json::from_str::<Value>(&project_file(STATE)).unwrap(), bed.aws.instances().remove(0));
    let untagged = bed.aws.launch_copy(&own, Default::default());
    for instance in state.items("/instances") {
        bed.aws.launch_copy(&own, serde_json::from_value(instance["tags"].clone()).unwrap());
    }
    assert!(bed.aws.launches().len() > 2);
    let left: Vec<_> = bed.aws.wait_instances(2).await.into_iter().map(|instance| instance.id).collect();
    assert_eq!(left, [own.id, untagged]);
}

/// One line for each command, flag, variable, field of JSON output, field of a CRD, chart value and metric.
fn interface(bed: &TestBed, source: &Path) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    let found = |pattern: &str, text: &str| -> Vec<String> {
        Regex::new(pattern).unwrap().captures_iter(text).map(|it| it[1].to_owned()).collect()
    };
    let commands = bed.tenon(&["--help"]).success();
    for command in found(r"(?m)^  ([a-z]+)  +[A-Z]", &commands).iter().filter(|command| *command != "help") {
        let help = bed.tenon(&[command, "--help"]).success();
        let flags = [found(r"(?m)^ +(?:-\w, )?(--[a-z0-9-]+)", &help), found(r"(?m)^ +(-\w)\b", &help)].concat();
        lines.extend(flags.iter().map(|flag| format!("flag {command} {flag}")));
        lines.extend(found(r"\[env:\s+(\w+)=", &help).iter().map(|name| format!("variable {command} {name}")));
    }

    let file = |path: &str| source.join(path).display().to_string();
    for arguments in [
        &["plan", "-f", &file("tests/cli/mixed.yaml")][..],
        &["plan", "-f", &file("tests/cases/foreign-gpu-node.yaml")],
        &["plan", "-f", &file("tests/cases/claim-from-zero.yaml")],
        &["plan", "-f", &file("config/samples/whole-job.yaml")],
        &["plan", "--consolidate", "-f", &file("tests/cli/oversized.yaml")],
        &["catalog", "g6.xlarge"],
        &["explain", "pod/huge"],
        &["doctor"],
    ] {
        let output = bed.tenon(&[arguments, &["-o", "json"]].concat());
        let output =
            serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{arguments:?}: {}", output.stderr));
        fields(&format!("json {} ", arguments[0]), &output, &mut lines);
    }

    for path in files(&source.join("charts/tenon/crds")) {
        let crd = documents(&fs::read_to_string(path).unwrap()).remove(0);
        for version in crd.items("/spec/versions") {
            let prefix = format!("crd {}/{} ", crd.text("/spec/names/kind"), version.text("/name"));
            schema_fields(&prefix, &version["schema"]["openAPIV3Schema"], &mut lines);
        }
    }
    fields("value ", &documents(&fs::read_to_string(file("charts/tenon/values.yaml")).unwrap())[0], &mut lines);

    for name in ["aws", "cloud", "controller", "metrics"].map(|name| source.join("crates").join(name).join("src")) {
        for path in files(&name).iter().filter(|path| !path.ends_with("tests.rs")) {
            let text = fs::read_to_string(path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
            let pattern = r#""((?:karpenter|tenon|operator|controller_runtime|workqueue|client_go|leader_election|aws_sdk)_[a-z0-9_]+)""#;
            lines.extend(found(pattern, code).iter().map(|name| format!("metric {name}")));
        }
    }
    lines
}

fn files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.is_file().then(|| path.to_owned())),
    }
}

/// The path of each field, with its type. The keys of labels, resources and attributes are data, not fields.
fn fields(path: &str, value: &Value, lines: &mut BTreeSet<String>) {
    let is_data =
        ["labels", "requests", "limits", "capacity", "allocatable", "attributes"].iter().any(|it| path.ends_with(it));
    let kind = match value {
        Value::Object(_) => "object",
        Value::Array(_) => "array",
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Null => return,
    };
    lines.insert(format!("{path} {kind}"));
    value.items("").iter().for_each(|item| fields(&format!("{path}[]"), item, lines));
    for (name, field) in value.as_object().into_iter().flatten().filter(|_| !is_data) {
        fields(&format!("{path}.{name}"), field, lines);
    }
}

fn schema_fields(path: &str, schema: &Value, lines: &mut BTreeSet<String>) {
    lines.insert(format!("{path} {}", schema["type"].as_str().unwrap_or("any")));
    lines.extend(schema.items("/enum").iter().map(|allowed| format!("{path} = {allowed}")));
    if let Some(element) = schema.get("items").or(schema.get("additionalProperties")) {
        schema_fields(&format!("{path}[]"), element, lines);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        schema_fields(&format!("{path}.{name}"), field, lines);
    }
}

/// Where a new record goes. Replacing the old one is left to the person who has compared them.
fn record(path: &str) -> PathBuf {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(Path::new(path).file_name().unwrap());
    println!("recording {}", file.display());
    file
}

#[tokio::test]
#[ignore = "records a release: TENON_BINARY is its binary, and TENON_SOURCE a checkout of it"]
async fn record_the_interface() {
    let lines = interface(&busy_bed().await, Path::new(&std::env::var("TENON_SOURCE").unwrap()));
    fs::write(record(INTERFACE), lines.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
}

/// Kills the controller while a move, a request and a launch are each half done.
#[tokio::test]
#[ignore = "records a release: TENON_BINARY is its binary"]
async fn record_the_state() {
    let bed = setup().driver(Driver::NvidiaPlugin).env("CONSOLIDATION_SETTLE_TIME", "2s").start().await;
    let mut web = pool("web", &["m6i"]);
    let large = requiring(web.clone(), "karpenter.k8s.aws/instance-size", "In", &["4xlarge"]);
    bed.apply_all(&[pool("gpu", &["g4dn"]), pool("gang", &["g5"]), large]).await;
    bed.nodes.boot(Boot { missing_memory_mib: 900, ..Boot::default() });
    bed.apply_all(&[in_pool(gpu_pod("job", 1), "gpu"), deployment(&in_pool(cpu_pod("web"), "web"), 1)]).await;
    bed.wait_bound("job").await;
    bed.wait_all_bound("app=web", 1).await;
    bed.wait("nodepool", "gpu", |pool| !pool.annotation("tenon.sh/learnt").is_empty()).await;

    // Of the instances to come, only the first joins.
    bed.nodes.boot_with(|instance| Boot { never_joins: instance.number > 2, ..Boot::default() });
    ask_atomic(&bed, "train", &in_pool(gpu_pod("train", 1), "gang"), 2).await;
    bed.wait_any("nodeclaim", |claim| claim.label("karpenter.sh/nodepool") == "gang" && claim.is("Initialized")).await;

    web["spec"]["disruption"] = json!({"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]});
    bed.apply_object(&web).await;
    bed.wait_any("nodeclaim", |claim| !claim.annotation("tenon.sh/replaces").is_empty() && claim.is("Launched")).await;
    let is_settled = |claim: &Value| claim.annotation("tenon.sh/launch").is_empty();
    eventually("no launch is open", async || bed.list("nodeclaims").await.iter().all(is_settled)).await;

    bed.aws.fail("CreateFleet", Fault::Stall, 1);
    bed.apply_object(&in_pool(gpu_pod("late", 1), "gpu")).await;
    let instances = bed.aws.wait_instances(6).await;
    bed.controller.kill();

    let mut objects = Vec::new();
    for kind in STORED_KINDS {
        // The items of a list do not say what kind they are.
        for item in bed.list(kind).await.iter().filter(|it| it.label("app.kubernetes.io/instance") != "tenon") {
            objects.push(bed.get(kind, &item.key()).await);
        }
    }
    for object in &mut objects {
        object["metadata"].as_object_mut().unwrap().remove("managedFields");
    }
    let describe = |it: &tenon_testbed::aws::Instance| {
        json!({
            "id": it.id, "type": it.instance_type, "zone": it.zone, "subnet": it.subnet_id, "image": it.image_id,
            "node": it.node_name(), "launchedAt": it.launched_at.to_string(), "tags": it.tags,
        })
    };
    let state = json!({"objects": objects, "instances": instances.iter().map(describe).collect::<Value>()});
    fs::write(record(STATE), format!("{state:#}\n")).unwrap();
}
