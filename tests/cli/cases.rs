//! Each file in `tests/cases` states its right answer in a comment.

use serde_json::Value;

use crate::{items, path, plan_of};

#[test]
fn every_case_gives_its_right_answer() {
    let files: Vec<_> = path("tests/cases").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    let wrong = files.iter().filter_map(|file| {
        let text = std::fs::read_to_string(file).unwrap();
        let answer = text.lines().find_map(|line| line.strip_prefix("# Right answer: ")).expect("a right answer");
        let run = plan_of(file);
        let (plan, code) = (run.json(), if answer.contains("unplaced") { 3 } else { 0 });
        let holds = run.code == code && answer.trim_end_matches('.').split("; ").all(|clause| holds(clause, &plan));
        (!holds).then(|| format!("{}: expected {answer}\n{}", file.display(), run.stdout))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn holds(clause: &str, plan: &Value) -> bool {
    let (nodes, unplaced) = (items(&plan["nodes"]), items(&plan["unplaced"]));
    let names_all = |text: &str, names: &[&str]| names.iter().all(|name| *name == "and" || text.contains(name));
    match clause.split(' ').collect::<Vec<_>>()[..] {
        ["launch", "nothing"] => nodes.is_empty(),
        ["launch", instance_type] => nodes.len() == 1 && nodes[0]["instanceType"] == instance_type,
        ["launch", instance_type, "in", zone] => {
            holds(&format!("launch {instance_type}"), plan) && nodes[0]["zone"] == zone
        }
        ["leave", pod, "unplaced"] => unplaced.len() == 1 && unplaced[0]["pod"] == format!("default/{pod}"),
        ["name", ref names @ .., "in", "a", "reason"] => {
            unplaced.iter().any(|one| names_all(one["message"].as_str().unwrap(), names))
        }
        ["name", ref names @ .., "in", "a", "warning"] => {
            items(&plan["warnings"]).iter().any(|one| names_all(&one.to_string(), names))
        }
        _ => panic!("cannot read {clause:?}"),
    }
}
