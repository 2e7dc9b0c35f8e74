//! Which jobs get room on a node that is closed for its cost.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use tenon_api::keys;
use tenon_planner::Options;

use crate::fixture::*;

/// Worth a g4dn.4xlarge, which costs more than a quarter of the g4dn.12xlarge `shared`.
const MEDIUM: &str = "requests: {cpu: 10}, limits: {nvidia.com/gpu: 1}";
/// Worth a g4dn.xlarge, which costs less.
const SMALL: &str = GPU;

/// Medium jobs that have run for so many hours, each on a node of its own or all on `shared`.
#[derive(Clone, Copy)]
enum Jobs {
    Alone { count: usize, hours: i64, spec: &'static str },
    Sharing { count: usize, hours: i64, spec: &'static str },
}

fn gets_the_shared_node(resources: &str, others: &[Jobs]) -> bool {
    let now: Timestamp = NOW.parse().unwrap();
    let pool = Pool { spec: "disruption: {consolidateAfter: 5m}", ..pool("g4dn") };
    let new = object("v1", "Pod", "new", &format!("spec: {}", pod_spec(resources, "")));
    let (mut objects, mut ages) = (vec![pool.yaml(), on_demand("shared", "g4dn.12xlarge"), new], Vec::new());
    for &jobs in others {
        let (Jobs::Alone { count, hours, spec } | Jobs::Sharing { count, hours, spec }) = jobs;
        for _ in 0..count {
            let name = format!("job-{}", ages.len());
            let is_alone = matches!(jobs, Jobs::Alone { .. });
            objects.extend(is_alone.then(|| on_demand(&name, "g4dn.4xlarge")));
            objects.push(running(&name, "job", if is_alone { &name } else { "shared" }, "Job", MEDIUM, spec));
            ages.push((name, SignedDuration::from_hours(hours)));
        }
    }
    let mut cluster = snapshot(&objects);
    cluster.pods = cluster.pods.edited(|pod| {
        pod.created = Some(now);
        pod.bound_at = ages.iter().find(|(name, _)| *name == pod.key.name).map(|(_, age)| now - *age);
    });
    let mut shared = (*cluster.nodes["shared"]).clone();
    shared.annotations.insert(keys::CLOSED_FOR_COST.to_owned(), "true".to_owned());
    cluster.nodes.insert("shared".to_owned(), Arc::new(shared));

    let options = Options { now: Some(now), admitted_anywhere: Some(BTreeSet::new()), ..Options::default() };
    let plan = tenon_planner::plan(&cluster, &CATALOG, &options);
    assert_eq!(plan.existing.len() + plan.nodes.len(), 1);
    plan.nodes.is_empty()
}

#[test]
fn a_job_that_pays_for_its_share_keeps_an_idle_node_only_while_its_like_keep_coming() {
    let alone = |count, hours, spec| Jobs::Alone { count, hours, spec };
    let elsewhere = "nodeSelector: {node.kubernetes.io/instance-type: g4dn.4xlarge}";
    for (case, resources, others, expected) in [
        ("many have come today", MEDIUM, alone(12, 1, ""), true),
        ("few have", MEDIUM, alone(4, 1, ""), false),
        ("none has for a day", MEDIUM, alone(12, 25, ""), false),
        ("they could not run there", MEDIUM, alone(12, 1, elsewhere), false),
        ("it does not pay", SMALL, alone(12, 1, ""), false),
    ] {
        assert_eq!(gets_the_shared_node(resources, &[others]), expected, "{case}");
    }
}

#[test]
fn a_job_that_does_not_pay_for_its_share_rides_only_where_it_keeps_no_other_out() {
    let sharing = |count, hours, spec| Jobs::Sharing { count, hours, spec };
    let old = sharing(1, 200, "");
    for (case, resources, others, expected) in [
        ("nobody else comes", SMALL, vec![old], true),
        ("others have nodes of their own", SMALL, vec![old, Jobs::Alone { count: 3, hours: 1, spec: "" }], false),
        ("others have come here", SMALL, vec![old, sharing(2, 1, "")], false),
        ("but only for a while", SMALL, vec![old, sharing(2, 1, "activeDeadlineSeconds: 7200")], true),
        ("one that pays gets in", MEDIUM, vec![old, sharing(2, 1, "")], true),
    ] {
        assert_eq!(gets_the_shared_node(resources, &others), expected, "{case}");
    }
}
