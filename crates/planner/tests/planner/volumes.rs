//! Bound and unbound volumes, and attach limits.

use crate::fixture::*;

const IN_B: &str =
    "allowedTopologies: [{matchLabelExpressions: [{key: topology.ebs.csi.aws.com/zone, values: [us-east-1b]}]}]";

fn storage_class(mode: &str, more: &str) -> String {
    object(
        "storage.k8s.io/v1",
        "StorageClass",
        "disk",
        &format!("provisioner: ebs.csi.aws.com, volumeBindingMode: {mode}, {more}"),
    )
}

fn claim_spec(more: &str) -> String {
    format!(
        "spec: {{accessModes: [ReadWriteOnce], storageClassName: disk, resources: {{requests: {{storage: 1Gi}}}}, {more}}}"
    )
}

fn ephemeral() -> String {
    format!("volumes: [{{name: data, ephemeral: {{volumeClaimTemplate: {{{}}}}}}}]", claim_spec(""))
}

const BY_NAME: &str = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]";

#[test]
fn an_ephemeral_volume_plans_like_the_same_claim_made_by_hand() {
    for class in [storage_class("WaitForFirstConsumer", IN_B), storage_class("Immediate", IN_B), String::new()] {
        let outcome = |volume: &str| {
            let claim = object("v1", "PersistentVolumeClaim", "data", &claim_spec(""));
            let plan = plan(&[pool("m6i").yaml(), class.clone(), claim, app("job", 1, "", volume)]);
            (zones(&plan, "job"), plan.unplaced.first().map(|unplaced| unplaced.refusal.reason()))
        };
        let expected =
            if class.is_empty() { (String::new(), Some("VolumeNotUsable")) } else { ("b1".to_owned(), None) };
        assert_eq!((outcome(&ephemeral()), outcome(BY_NAME)), (expected.clone(), expected));
    }
}

#[test]
fn a_live_plan_waits_for_a_claim_that_binds_by_itself() {
    let claim = object("v1", "PersistentVolumeClaim", "data", &claim_spec(""));
    let mut snapshot =
        snapshot(&[pool("m6i").yaml(), storage_class("Immediate", ""), claim, app("job", 1, "", BY_NAME)]);
    snapshot.pods = snapshot.pods.edited(|pod| pod.unschedulable = true);
    let live = tenon_planner::Options { only_unschedulable: true, ..Default::default() };
    assert_eq!(refused(&tenon_planner::plan(&snapshot, &CATALOG, &live)).1, "VolumeNotUsable");
}

#[test]
fn a_bound_volume_pins_its_pod_to_its_zone() {
    let nodes =
        format!("{{nodeSelectorTerms: [{{matchExpressions: [{{key: {ZONE}, operator: In, values: [us-east-1c]}}]}}]}}");
    let plan = plan(&[
        pool("m6i").yaml(),
        node("roomy", "a", 8),
        object("v1", "PersistentVolume", "pv", &format!("spec: {{nodeAffinity: {{required: {nodes}}}}}")),
        object("v1", "PersistentVolumeClaim", "data", &claim_spec("volumeName: pv")),
        app("job", 1, "", BY_NAME),
    ]);
    assert_eq!(zones(&plan, "job"), "c1");
}

#[test]
fn pods_that_share_a_volume_yet_to_be_made_share_a_zone() {
    let plan = plan(&[
        pool("m6i").yaml(),
        storage_class("WaitForFirstConsumer", ""),
        object("v1", "PersistentVolumeClaim", "data", &claim_spec("")),
        app("anywhere", 1, &cpu(4), BY_NAME),
        app("pinned", 1, &cpu(1), &format!("nodeSelector: {{{ZONE}: us-east-1c}}, {BY_NAME}")),
    ]);
    assert_eq!((zones(&plan, "anywhere"), zones(&plan, "pinned")), ("c1".to_owned(), "c1".to_owned()));
}

#[test]
fn a_node_takes_no_more_volumes_than_its_driver_can_attach() {
    let drivers = "spec: {drivers: [{name: ebs.csi.aws.com, nodeID: i-1, allocatable: {count: 2}}]}";
    let plan = plan(&[
        pool("m6i").yaml(),
        node("roomy", "a", 8),
        object("storage.k8s.io/v1", "CSINode", "roomy", drivers),
        storage_class("WaitForFirstConsumer", ""),
        app("job", 3, "", &ephemeral()),
    ]);
    assert_eq!((plan.existing[0].pods.len(), plan.nodes[0].pods.len()), (2, 1));
}
