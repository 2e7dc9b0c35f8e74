//! Lessons outlive their nodes, and lapse with what they were learnt under.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use tenon_api::keys;
use tenon_model::Snapshot;
use tenon_planner::predict::{Lessons, Maturity, Predictor};
use tenon_planner::{Options, Plan};

use crate::fixture::*;

fn plugin(fields: &str) -> String {
    let pod = format!("{{containers: [{{name: main, image: 'nvidia/k8s-device-plugin:v0.17.4', {fields}}}]}}");
    object("apps/v1", "DaemonSet", "plugin", &format!("spec: {{template: {{spec: {pod}}}}}"))
}

/// The pool's Node and NodeClaim `a`, a g4dn.xlarge that was bought for a GPU.
fn machine(resources: &str, is_initialized: bool) -> String {
    let name = "a, labels: {karpenter.sh/nodepool: main, node.kubernetes.io/instance-type: g4dn.xlarge}";
    let met =
        |kind| format!("conditions: [{{type: {kind}, status: 'True', lastTransitionTime: '2026-01-01T00:00:00Z'}}]");
    let class = "{group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}";
    let spec = format!("{{nodeClassRef: {class}, requirements: [], resources: {{requests: {{nvidia.com/gpu: 1}}}}}}");
    let stage = met(if is_initialized { "Initialized" } else { "Registered" });
    object("v1", "Node", name, &format!("status: {{allocatable: {{{resources}}}, {}}}", met("Ready")))
        + &object(
            "karpenter.sh/v1",
            "NodeClaim",
            name,
            &format!("spec: {spec}, status: {{nodeName: a, providerID: i-a, {stage}}}"),
        )
}

/// What the controller would store.
fn learnt(snapshot: &Snapshot, maturity: Maturity, now: Timestamp) -> Option<String> {
    let pool = &snapshot.node_pools["main"];
    Lessons::of(pool).updated(&Predictor::new(snapshot, &CATALOG).findings(pool, |_| maturity), now).encode()
}

fn remembering(lessons: &str, objects: &[String]) -> Snapshot {
    let mut snapshot = snapshot(objects);
    let pool = Arc::make_mut(snapshot.node_pools.get_mut("main").unwrap());
    pool.object.metadata.annotations = Some([(keys::LEARNT.to_owned(), lessons.to_owned())].into());
    snapshot
}

fn plan_of(snapshot: &Snapshot) -> Plan {
    tenon_planner::plan(snapshot, &CATALOG, &Options::default())
}

#[test]
fn a_lesson_of_the_first_release_holds() {
    let stored = r#"{"version":1,"types":{"g4dn.xlarge":{"basis":"f69de5ee86c761bd","node":"a","vouched":true,"allocatableMemory":13631488000,"resources":{"nvidia.com/gpu":4}}}}"#;
    // The release did not know these two, so they must not change what its lessons were learnt under.
    let manager = plugin("").replace("plugin", "mig-manager");
    let objects = [pool("g4dn").yaml(), plugin(""), manager, app("job", 4, GPU, "")];
    let plan = plan_of(&remembering(stored, &objects));
    assert_eq!((types(&plan), plan.nodes[0].allocatable.get("memory")), (vec!["g4dn.xlarge"], 13_631_488_000));
}

#[test]
fn a_lesson_lapses_when_the_drivers_settings_or_the_class_change() {
    let taught = snapshot(&[pool("g4dn").yaml(), plugin(""), machine("nvidia.com/gpu: 4", true)]);
    let stored = learnt(&taught, Maturity::Starting, Timestamp::UNIX_EPOCH).unwrap();
    let local_disks = class("default", "").replace("role: node", "role: node, instanceStorePolicy: RAID0");
    for (change, nodes) in [
        (String::new(), 1),
        (plugin("args: [--pass-device-specs]"), 4),
        (plugin("env: [{name: FAIL_ON_INIT_ERROR, value: 'false'}]"), 4),
        (local_disks, 4),
    ] {
        let objects = [pool("g4dn").yaml(), plugin(""), change.clone(), app("job", 4, GPU, "")];
        assert_eq!(plan_of(&remembering(&stored, &objects)).nodes.len(), nodes, "{change}");
    }
}

#[test]
fn a_starting_node_that_shows_too_little_buys_nothing_until_it_has_taught() {
    let job = app("job", 1, "limits: {nvidia.com/gpu: 1, cpu: 3}", "");
    let objects = [pool("g4dn").yaml(), machine("cpu: 2, pods: 9", false), job];
    let before = snapshot(&objects);
    assert_eq!((learnt(&before, Maturity::Starting, Timestamp::UNIX_EPOCH), plan_of(&before).nodes.len()), (None, 0));
    let stored = learnt(&before, Maturity::Settled, Timestamp::UNIX_EPOCH).unwrap();
    assert_eq!(types(&plan_of(&remembering(&stored, &objects))), ["g4dn.2xlarge"]);
}

#[test]
fn a_type_that_failed_is_avoided_for_six_hours() {
    let (start, pool) = (Timestamp::UNIX_EPOCH, pool("g4dn, g6").yaml());
    let stored = learnt(&snapshot(&[pool.clone(), machine("", false)]), Maturity::Overdue, start).unwrap();
    let later = remembering(&stored, &[pool, app("job", 1, GPU, "")]);
    assert_eq!(types(&plan_of(&later)), ["g6.xlarge"]);
    let after = |hours| learnt(&later, Maturity::Starting, start + SignedDuration::from_hours(hours));
    assert_eq!((after(5), after(6)), (Some(stored), None));
}
