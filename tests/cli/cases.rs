//! Each file in `tests/cases` states its right answer in a comment.

use itertools::Itertools;
use serde_json::{Value, json};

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

/// Each folder in `tests/field` has inputs that were reduced from real clusters, and their answers in `expected.json`.
#[test]
fn every_input_from_the_field_gives_its_right_answer() {
    let mut wrong = Vec::new();
    for folder in path("tests/field").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let answers: Value = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
        let answers = answers.as_object().unwrap();
        assert_eq!(
            folder.read_dir().unwrap().count(),
            answers.len() + 1,
            "a file in {} has no answer",
            folder.display()
        );
        for (name, answer) in answers {
            let run = plan_of(&folder.join(format!("{name}.yaml")));
            let (plan, said) = (run.json(), run.stdout.to_lowercase());
            let holds = answer.get("types").is_none_or(|types| *types == json!(sorted_types(&plan)))
                && answer["unplaced"] == json!(unplaced_names(&plan))
                && run.code == if items(&answer["unplaced"]).is_empty() { 0 } else { 3 }
                && answer.get("says").into_iter().flat_map(items).all(|word| said.contains(word.as_str().unwrap()));
            wrong.extend((!holds).then(|| format!("{name}: expected {answer}\n{}", run.stdout)));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn sorted_types(plan: &Value) -> Vec<&str> {
    items(&plan["nodes"]).iter().map(|node| node["instanceType"].as_str().unwrap()).sorted().collect()
}

fn unplaced_names(plan: &Value) -> Vec<&str> {
    let pods = items(&plan["unplaced"]).iter().map(|pod| pod["pod"].as_str().unwrap());
    pods.map(|pod| pod.trim_start_matches("default/")).sorted().collect()
}

fn listed<'a>(words: &[&'a str]) -> Vec<&'a str> {
    words.iter().map(|word| word.trim_end_matches(',')).sorted().collect()
}

fn holds(clause: &str, plan: &Value) -> bool {
    let (nodes, unplaced) = (items(&plan["nodes"]), items(&plan["unplaced"]));
    let names_all = |text: &str, names: &[&str]| names.iter().all(|name| *name == "and" || text.contains(name));
    match clause.split(' ').collect::<Vec<_>>()[..] {
        ["launch", "nothing"] => nodes.is_empty(),
        ["launch", instance_type, "in", zone] => {
            holds(&format!("launch {instance_type}"), plan) && nodes[0]["zone"] == zone
        }
        ["launch", ref types @ ..] => sorted_types(plan) == listed(types),
        ["leave", ref pods @ .., "unplaced"] => unplaced_names(plan) == listed(pods),
        ["name", ref names @ .., "in", "a", "reason"] => {
            unplaced.iter().any(|one| names_all(one["message"].as_str().unwrap(), names))
        }
        ["name", ref names @ .., "in", "a", "warning"] => {
            items(&plan["warnings"]).iter().any(|one| names_all(&one.to_string(), names))
        }
        _ => panic!("cannot read {clause:?}"),
    }
}
