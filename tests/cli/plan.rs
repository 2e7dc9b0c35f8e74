//! `tenon plan`: its input, its output and its exit codes.

use serde_json::{Value, json};

use crate::{items, read, tenon, tenon_with};

const CASE: &str = "tests/cases/claim-from-zero.yaml";

#[test]
fn json_keeps_its_contract() {
    let run = tenon(&["plan", "-f", "tests/cli/mixed.yaml", "-o", "json"]);
    let plan = run.json();
    assert_eq!((run.code, run.stderr.as_str()), (3, ""));

    let node = items(&plan["nodes"]).iter().find(|node| node["pods"] == json!(["ml/trainer-0"])).unwrap();
    let fields = ["nodePool", "instanceType", "zone", "capacityType", "pricePerHour"].map(|field| node[field].clone());
    assert_eq!(json!(fields), json!(["gpu", "g5.12xlarge", "us-east-1a", "on-demand", 5.672]));
    assert_eq!(plan["existing"], json!([{"name": "node-1", "pods": ["default/small"]}]));
    assert_eq!(plan["unplaced"][0]["pod"], "default/huge");
    assert_eq!(plan["unplaced"][0]["reason"], "InsufficientResources");
    assert!(plan["unplaced"][0]["message"].as_str().unwrap().contains("memory"));
    assert_eq!(plan["warnings"][0]["object"], "NodePool/gpu");
    assert_eq!(plan["warnings"][0]["reason"], "UnknownField");
    assert_eq!(plan["pricePerHour"], 8.69);
}

#[test]
fn yaml_holds_what_json_does() {
    let output = |format| tenon(&["plan", "-f", "tests/cli/mixed.yaml", "-o", format]);
    assert_eq!(serde_saphyr::from_str::<Value>(&output("yaml").stdout).unwrap(), output("json").json());
}

#[test]
fn the_table_shows_price_fill_and_reasons() {
    insta::assert_snapshot!(tenon(&["plan", "-f", "tests/cli/mixed.yaml"]).stdout);
}

#[test]
fn input_may_come_from_a_pipe_a_folder_or_several_files() {
    let expected = tenon(&["plan", "-f", CASE]);
    assert!(expected.stdout.contains("g4dn.xlarge"));

    let from_powershell = format!("\u{feff}{}", read(CASE).replace('\n', "\r\n"));
    let from_powershell: Vec<u8> = from_powershell.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(tenon_with(&["plan", "-f", "-"], from_powershell).stdout, expected.stdout);

    let folder = tempfile::tempdir().unwrap();
    let text = read(CASE);
    let (first, second) = text.rsplit_once("---\n").unwrap();
    let paths = [("a.yaml", first), ("b.yml", second)].map(|(name, text)| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    });
    assert_eq!(tenon(&["plan", "-f", folder.path().to_str().unwrap()]).stdout, expected.stdout);
    assert_eq!(tenon(&["plan", "-f", &paths[1], "-f", &paths[0]]).stdout, expected.stdout);
}

#[test]
fn bad_input_exits_2_with_file_line_and_cause() {
    let text = read(CASE).replace("2Gi", "2GB");
    let line = text.lines().position(|line| line.contains("2GB")).unwrap() + 1;
    let run = tenon_with(&["plan", "-f", "-", "-o", "json"], text);
    assert_eq!((run.code, run.stdout.as_str()), (2, ""));
    assert!(run.stderr.starts_with(&format!("error: <stdin>:{line}: Pod/default/job: ")), "{}", run.stderr);
    assert!(run.stderr.contains("\"2GB\" is not a quantity"), "{}", run.stderr);
    assert_eq!(tenon(&["plan", "-f", "missing.yaml"]).code, 2);
}

#[test]
fn finished_and_gated_pods_appear_nowhere() {
    for field in ["status: {phase: Succeeded}", "  schedulingGates: [{name: example.com/wait}]"] {
        let run = tenon_with(&["plan", "-f", "-", "-o", "json"], format!("{}{field}\n", read(CASE)));
        let empty = json!({"nodes": [], "existing": [], "unplaced": [], "warnings": [], "pricePerHour": 0.0});
        assert_eq!((run.code, run.json()), (0, empty), "{field}");
    }
}

#[test]
fn spot_is_priced_as_on_demand_with_a_warning() {
    let plan = tenon_with(&["plan", "-f", "-", "-o", "json"], read(CASE).replace("on-demand", "spot")).json();
    assert_eq!((&plan["nodes"][0]["capacityType"], &plan["pricePerHour"]), (&json!("spot"), &json!(0.526)));
    assert!(plan["warnings"][0]["message"].as_str().unwrap().contains("spot"), "{plan}");
}

#[test]
fn a_pool_that_cannot_work_only_warns() {
    let broken = "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: broken}, spec: {template: {spec: {
        nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: missing}, requirements: []}}}}";
    let run = tenon_with(&["plan", "-f", CASE, "-f", "-", "-o", "json"], broken);
    assert_eq!((run.code, &run.json()["warnings"][0]["object"]), (0, &json!("NodePool/broken")));
}

#[test]
fn consolidation_shows_the_moves_the_saving_and_why_the_rest_stays() {
    let args = ["plan", "--consolidate", "-f", "tests/cli/oversized.yaml"];
    let result = &tenon(&[&args[..], &["-o", "json"]].concat()).json()["consolidation"];
    // The large node splits into two g5.xlarge, and the job keeps its g5.2xlarge.
    assert_eq!(
        (&result["pricePerHourBefore"], &result["pricePerHourAfter"]),
        (&json!(8.096), &json!(3.224)),
        "{result}"
    );
    insta::assert_snapshot!(tenon(&args).stdout);
}
