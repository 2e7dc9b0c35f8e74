//! The guides, followed as they are written.

use std::{path::Path, process::Command};

use regex::Regex;
use tenon_testbed::{Driver, Object, TestBed, eventually, run, tool};

use crate::{bare_setup, commands::assert_says, project_file, project_path};

/// Runs a guide's shell commands, and returns what they print.
async fn follow(bed: &TestBed, guide: &str) -> String {
    let page = project_file(&format!("docs/guides/{guide}.md"));
    let blocks = Regex::new("(?s)```sh\n(.*?)```").unwrap();
    let script: String = blocks.captures_iter(&page).map(|block| block[1].to_owned()).collect();
    assert!(!script.is_empty(), "{guide} has no commands");

    let (tenon, folder) = (bed.command(), bed.folder().join(guide));
    std::fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink(project_path("config"), folder.join("config")).unwrap();
    let programs = [tenon.get_program().into(), tool("kubectl"), tool("cat")];
    let path = std::env::join_paths(programs.iter().map(AsRef::as_ref).filter_map(Path::parent)).unwrap();
    let mut shell = Command::new(tool("bash"));
    shell.env_clear().envs(tenon.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("PATH", path).env("HOME", &folder).current_dir(&folder).args(["-euc", &script]);
    tokio::task::spawn_blocking(move || run(&mut shell).success()).await.unwrap()
}

#[tokio::test]
async fn a_model_is_served_on_spot_capped_and_given_a_new_image() {
    let bed = bare_setup().driver(Driver::NvidiaPlugin).set("settings.interruptionQueue=demo").start().await;
    let served = follow(&bed, "inference-on-spot").await;
    assert_says(&served, &["for 3 pods", "successfully rolled out", "3 of 3 GPUs are in use"]);
    let old = bed.aws.instances();
    assert!(old.iter().all(|instance| instance.market == "spot"));

    assert_says(&follow(&bed, "cost").await, &["POOL/NODE", "fleetlimit.tenon.sh/research condition met"]);
    assert_eq!(bed.get("fleetlimit", "research").await["status"]["resources"]["nvidia.com/gpu"], "3");

    let rolled = follow(&bed, "image-rollout").await;
    assert_says(&rolled, &["Nodes that would be replaced", "AMIDrift", &old[0].node_name()]);
    let is_renewed = async || bed.aws.instances().iter().any(|it| it.image_id != old[0].image_id);
    eventually("a node has the new image", is_renewed).await;

    follow(&bed, "fast-start").await;
    let pulls_fast = async || bed.aws.instances().iter().any(|it| it.user_data.contains("FastImagePull"));
    eventually("a node pulls in parallel", pulls_fast).await;
}

#[tokio::test]
async fn a_job_gets_two_nodes_with_efa() {
    let bed = bare_setup().driver(Driver::NvidiaPlugin).driver(Driver::EfaPlugin).start().await;
    let said = follow(&bed, "training-with-efa").await;
    assert_says(&said, &["Launch 2 nodes for 2 pods", "job.batch/train condition met"]);
    assert!(!said.contains("Warnings"), "{said}");
    let nodes = bed.list("nodes").await;
    let efas: Vec<_> = nodes.iter().map(|node| node.text("/status/allocatable/vpc.amazonaws.com~1efa")).collect();
    assert_eq!(efas, ["4", "4"]);
}
