//! The manual's reference pages, held against the code.

use std::{collections::BTreeSet, path::Path, process::Command};

use regex::Regex;

use crate::{project_file, project_path};

/// Words in CamelCase that the code writes but that are no reasons.
const NOT_REASONS: &str = "
    CapacityBuffer ConfigMap DaemonSet DeviceClass DeviceProfile DeviceTaintRule EC2NodeClass NodeClaim NodeOverlay
    NodePool NodePools PersistentVolumeClaim PodDisruptionBudget PodTemplate ProvisioningRequest ReplicaSet ResourceClaim
    ResourceClaimTemplate ResourceSlice RuntimeClass StatefulSet StorageClass PersistentVolume PriorityClass
    NoExecute NoSchedule PascalCase UnschedulablePod NodeConfig DoesNotExist ClusterPolicy RoomFreed NvidiaXID
    RebootInstances AmazonEC2 ErrImageNeverPull DryRunOperation EntityAlreadyExists OnDemand UnfulfillableCapacity
    AcceleratedHardwareReady ContainerRuntimeReady KernelReady NetworkingReady StorageReady
    EventStatus InstanceStatus SystemStatus StartingPod";

/// Reasons are plain string literals, and nothing else in these crates is much like them. So rather than trust a list,
/// this takes every literal of two or more CamelCase words, less those that are only matched against.
#[test]
fn troubleshooting_has_an_entry_for_every_reason() {
    let literal =
        Regex::new(r#"(==|!=|\||contains\(|rename =)?\s*(?:Some\()?"([A-Z]+[a-z0-9]+[A-Z]\w*)"\)?\s*(=>|\||if )?"#)
            .unwrap();
    let one_word =
        Regex::new(r#"(?:Event::(?:normal|warning)|Condition::(?:failed|unknown))\([^";]*"([A-Z][a-z]+)""#).unwrap();
    let aws_action = Regex::new("^(Add|Create|Delete|Describe|Get|List|Receive|Remove|Run|Terminate)[A-Z]").unwrap();
    let page = project_file("docs/troubleshooting.md");
    let mut reasons = BTreeSet::new();
    for name in ["aws", "controller", "dra", "planner", "policy"] {
        for source in sources(&project_path(&format!("crates/{name}/src"))) {
            let written = literal.captures_iter(&source).filter(|it| it.get(1).is_none() && it.get(3).is_none());
            reasons.extend(written.map(|it| it[2].to_owned()));
            reasons.extend(one_word.captures_iter(&source).map(|it| it[1].to_owned()));
        }
    }
    reasons.retain(|it| !NOT_REASONS.split_whitespace().any(|word| word == it));
    reasons.retain(|it| !aws_action.is_match(it) || it.ends_with("Failed"));
    assert!(
        ["InitializationTimeout", "NoMatchingDevice", "SubnetsNotFound", "Draining"]
            .iter()
            .all(|it| reasons.contains(*it))
    );

    let first_cells: String = page.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next()).collect();
    reasons.retain(|reason| !first_cells.contains(&format!("`{reason}`")));
    assert!(reasons.is_empty(), "docs/troubleshooting.md has no row for {reasons:?}");
}

/// The text of the Rust files under a folder, without tests and metrics.
fn sources(path: &Path) -> Vec<String> {
    if path.file_stem().is_some_and(|stem| ["tests", "testing", "observe"].iter().any(|it| stem == *it)) {
        return Vec::new();
    }
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    let text = if path.extension().is_some_and(|it| it == "rs") {
        std::fs::read_to_string(path).unwrap()
    } else {
        String::new()
    };
    text.split("#[cfg(test)]\nmod tests").next().map(str::to_owned).into_iter().collect()
}

#[test]
fn settings_lists_every_variable_with_its_default_and_no_other() {
    let help =
        Command::new(env!("CARGO_BIN_EXE_tenon")).args(["run", "--help"]).env_clear().env("COLUMNS", "1000").output();
    let help = String::from_utf8(help.unwrap().stdout).unwrap();
    let flags = Regex::new(r"\[env: (\w+)=\](?:\s*\[default: ([^\]]*)\])?").unwrap();
    let rows = Regex::new(r"(?m)^\| `([A-Z_]+)` \| (?:`([^`]*)` \|)?").unwrap();
    let pairs = |pattern: &Regex, text: &str| -> BTreeSet<_> {
        let default = |it: &regex::Captures| it.get(2).map_or("", |it| it.as_str()).replace('"', "");
        pattern.captures_iter(text).map(|it| format!("{}={}", &it[1], default(&it))).collect()
    };
    let (actual, documented) = (pairs(&flags, &help), pairs(&rows, &project_file("docs/settings.md")));
    assert!(actual.contains("BATCH_IDLE_DURATION=250ms"), "{help}");
    assert_eq!(actual.symmetric_difference(&documented).collect::<Vec<_>>(), [""; 0]);
}
