//! Input that is read, with a warning.

use crate::{POD, POOL, load, pods};

fn warnings(text: &str) -> Vec<String> {
    let warnings = load(text).warnings;
    warnings.iter().map(|warning| format!("{} {}: {}", warning.object, warning.reason, warning.message)).collect()
}

#[test]
fn an_unknown_field_suggests_the_near_name() {
    assert_eq!(
        warnings(&format!("{POOL}  limit: {{cpu: 4}}\n  colour: red\n---\n{POD}  nodeselector: {{a: b}}")),
        [
            "NodePool/gpu UnknownField: <text>:13: spec.limit is not a field and is ignored; did you mean limits?",
            "NodePool/gpu UnknownField: <text>:14: spec.colour is not a field and is ignored",
            "Pod/default/job UnknownField: <text>:27: spec.nodeselector is not a field and is ignored; \
             did you mean nodeSelector?",
        ]
    );
}

#[test]
fn a_field_of_a_newer_cluster_warns_once_and_in_a_status_never() {
    let pod = |name| format!("{}  future: 1\nstatus: {{future: 1}}\n---\n", POD.replace("job", name));
    assert_eq!(warnings(&["a", "b", "c"].map(pod).concat()).len(), 1);
}

#[test]
fn input_without_any_object_is_not_passed_over_in_silence() {
    assert_eq!(
        warnings("---\n"),
        ["File/<text> NotAManifest: it holds no object; did the command that wrote it fail?"]
    );
}

#[test]
fn the_later_of_two_objects_of_one_name_is_used() {
    let later = POD.replace("2Gi", "4Gi");
    let text = format!("{POD}---\n{later}");
    assert_eq!(pods(&load(&text)), pods(&load(&later)));
    assert_eq!(warnings(&text), ["Pod/default/job DuplicateObject: <text>:13 replaces the one at <text>:1"]);
}

#[test]
fn a_valid_pool_that_cannot_work_is_no_error() {
    let taint = "[{key: a, effect: NoSchedule}]";
    let loaded = load(&format!("{POOL}      taints: {taint}\n      startupTaints: {taint}\n---\n{POD}"));
    assert_eq!(loaded.snapshot.pods.len(), 1);
}
