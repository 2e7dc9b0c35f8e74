//! Bad input is refused with its line, its object and its cause.

use crate::{POD, POOL, load, refusal};

fn assert_refused(cases: &[(String, &str)]) {
    for (text, expected) in cases {
        let message = refusal(text);
        assert!(message.starts_with(&format!("<text>:{expected}")), "expected {expected}\n   found {message}");
    }
}

#[test]
fn broken_yaml_names_its_line() {
    assert_refused(&[
        (POD.replace("    resources", "\tresources"), "8: not valid YAML"),
        (POD.replace("2Gi", "*size"), "11: not valid YAML"),
        (format!("{POD}{POOL}"), "12: the key \"apiVersion\" is already set on line 1; is a `---` missing"),
        (POD.replace("job", "{{ .Release.Name }}"), "4: a key must be a string; if this is a Helm template"),
        (POD.replace("  name: job", "\u{a0}\u{a0}name: job"), "4: there are no-break spaces here"),
        (POD.replace("cpu: ", "cpu:\u{a0}").replace("        memory: 2Gi\n", ""), "10: there are no-break spaces here"),
        ("a: &a [*a]".into(), "1: an alias refers to a value that contains it"),
        ("hello".into(), "1: a document must be a Kubernetes object, not the text \"hello\""),
        (POD.replace("kind: Pod\n", ""), "1: kind: is required"),
        ("{\"kind\": \"List\"}\n\n{\"kind\": \"Pod\"}".into(), "3: apiVersion: is required"),
    ]);
}

#[test]
fn values_that_the_api_server_refuses_in_a_pod_name_their_field() {
    let with = |field: &str| format!("{POD}  {field}\n");
    let requests = "Pod/default/job: spec.containers[0].resources.requests";
    assert_refused(&[
        (POD.replace("2Gi", "2GB"), &format!("11: {requests}.memory: \"2GB\" is not a quantity")),
        (POD.replace("'1'", "-1"), &format!("10: {requests}[cpu]: must not be negative")),
        (POD.replace("cpu", "gpu"), &format!("10: {requests}[gpu]: a resource is cpu, memory")),
        (POD.replace("cpu", "nvidia.com/gpu"), &format!("10: {requests}[nvidia.com/gpu]: needs a limit")),
        (format!("{POD}      limits: {{memory: 1Gi}}"), &format!("11: {requests}[memory]: is over its limit of 1Gi")),
        (
            format!("{POD}      limits: {{nvidia.com/gpu: 0.5}}"),
            "12: Pod/default/job: spec.containers[0].resources.limits[nvidia.com/gpu]: must be a whole number",
        ),
        (
            format!("{POD}      claims: [{{name: gpu}}]"),
            "12: Pod/default/job: spec.containers[0].resources.claims: \"gpu\" is not among the pod's resourceClaims",
        ),
        (
            with("nodeSelector: {gpu: true}"),
            "12: Pod/default/job: spec.nodeSelector.gpu: must be a string; put true in",
        ),
        (with("nodeSelector: {gpu: a b}"), "12: Pod/default/job: spec.nodeSelector[gpu]: \"a b\" must be at most 63"),
        (with("tolerations: {key: a}"), "12: Pod/default/job: spec.tolerations: must be a list, not a mapping"),
        (with("tolerations: [{operator: exists}]"), "12: Pod/default/job: spec.tolerations[0].operator: \"exists\" is"),
        (with("priority: 99999999999"), "12: Pod/default/job: spec.priority: invalid value"),
        (with("resourceClaims: [{name: a}]"), "12: Pod/default/job: spec.resourceClaims[0]: needs exactly one of"),
        (POD.replace("job", "My_Job"), "4: Pod/default/My_Job: metadata.name: \"My_Job\" must be at most 253"),
        (POD.replace("name: job", "labels: {}"), "3: Pod: metadata.name: is required"),
        (
            POD.replace("containers", "container"),
            "5: Pod/default/job: spec.containers: is required (line 6 has the unknown field spec.container)",
        ),
    ]);
}

#[test]
fn our_kinds_are_held_to_their_schema_and_rules() {
    let requirement = "NodePool/gpu: spec.template.spec.requirements[0]";
    assert_refused(&[
        (format!("{POOL}  weight: 101"), "13: NodePool/gpu: spec.weight: must be at most 100, and is 101"),
        (format!("{POOL}  limits: {{memory: 2GB}}"), "13: NodePool/gpu: spec.limits.memory: \"2GB\" is not a quantity"),
        (format!("{POOL}      expireAfter: 30d"), "13: NodePool/gpu: spec.template.spec.expireAfter: \"30d\" does not"),
        (format!("{POOL}  weight: 1\n  replicas: 1"), "5: NodePool/gpu: spec: "),
        (POOL.replace("In", "in"), &format!("11: {requirement}.operator: \"in\" is not one of \"In\"")),
        (POOL.replace("g5", "4"), &format!("12: {requirement}.values[0]: must be a string; put 4 in quotes")),
        (POOL.replace("g5", ""), &format!("10: {requirement}: ")),
        (
            POOL.replace("requirements", "requirments"),
            "7: NodePool/gpu: spec.template.spec.requirements: is required (line 9 has the unknown field",
        ),
    ]);
}

#[test]
fn a_kind_of_ours_under_a_wrong_name_is_not_skipped() {
    assert_refused(&[
        (POOL.replace("sh/v1", "sh/v1beta1"), "1: NodePool is not served as karpenter.sh/v1beta1; use karpenter.sh/v1"),
        (POOL.replace("NodePool", "Nodepool"), "2: there is no kind \"Nodepool\"; did you mean NodePool?"),
        (POD.replace("Pod", "Deployment"), "1: Deployment is not served as v1; use apps/v1"),
    ]);
}

#[test]
fn input_past_a_limit_is_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "));
    let laughs = format!("a0: &a0 lol\n{}", (1..30).map(level).collect::<String>());
    let tower = format!("a0: &a0 x\n{}", (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect::<String>());
    let item = "{apiVersion: v1, kind: Secret, data: *a6}, ";
    let many = format!("a0: &a0 lol\n{}items: [{}]", (1..7).map(level).collect::<String>(), item.repeat(1000));
    assert_refused(&[
        (laughs, "8: the object is over the limit of 16 MiB"),
        (many, "8: the file's aliases expand to over the limit of 1 GiB"),
        (tower, "129: nesting is over the limit of 128 levels"),
        ("- ".repeat(100_000), "1: "),
        ("[".repeat(100_000), "1: "),
    ]);
}

#[test]
fn many_aliases_of_one_anchor_are_honest_input() {
    let pod = |n| format!("- {{apiVersion: v1, kind: Pod, metadata: {{name: p{n}}}, spec: *spec}}\n");
    let items: String = (0..2000).map(pod).collect();
    let loaded = load(&format!("kind: List\nspec: &spec {{containers: [{{name: main}}]}}\nitems:\n{items}"));
    assert_eq!(loaded.snapshot.pods.len(), 2000);
}
