use std::sync::Arc;

use serde_json::{Value, json};
use tenon_api::nodeclaim::{DRIFTED, INITIALIZED};
use tenon_catalog::Catalog;
use tenon_model::{PodBudget, Stored};

use super::*;
use crate::{
    removal::{
        activity::Activity,
        review::{Inputs, review},
    },
    testing::{at, claim, merged, node, passed, pod, pool},
};

/// One pool, whose nodes are named `n0`, `n1` and so on.
struct Cluster(Snapshot);

impl Cluster {
    fn new(spec: Value) -> Self {
        let mut snapshot = Snapshot::default();
        snapshot.insert("pool".to_owned(), pool("pool", json!({"spec": spec})));
        Self(snapshot)
    }

    fn with_budget(nodes: &str) -> Self {
        Self::new(json!({"disruption": {"budgets": [{"nodes": nodes}]}}))
    }

    /// Adds a machine, given as changes to a plain NodeClaim and Node, with a pod or none.
    fn with(mut self, claim_patch: Value, node_patch: Value, pod_patch: Option<Value>) -> Self {
        let name = format!("n{}", self.0.nodes.len());
        let named = json!({"status": {"nodeName": name, "providerID": format!("aws:///z/i-{name}")}});
        self.0.insert(name.clone(), claim(&name, merged(merged(passed(&[INITIALIZED], 0), named), claim_patch)));
        self.0.insert(name.clone(), node(&name, node_patch));
        if let Some(patch) = pod_patch {
            let pod = pod(&name, merged(json!({"spec": {"nodeName": name}}), patch));
            self.0.insert(pod.key.clone(), pod);
        }
        self
    }

    fn with_spent_pod_budget(mut self) -> Self {
        let object =
            json!({"metadata": {"name": "all"}, "spec": {"selector": {}}, "status": {"disruptionsAllowed": 0}});
        let budget = PodBudget::convert(&serde_json::from_value(object).unwrap()).unwrap();
        self.0.insert(tenon_model::ObjectKey::new("default", "all"), budget);
        self
    }

    /// Each node's ruling, with its deadline and whether it is closed.
    fn at(&self, second: i64) -> Vec<String> {
        self.before(&[], second)
    }

    /// The same, where some moves are about to begin.
    fn before(&self, moves: &[Move], second: i64) -> Vec<String> {
        let catalog = Catalog::of([], [].into());
        let gates = FeatureGates { node_repair: true, reboot_for_repair: true, ..FeatureGates::default() };
        let inputs = Inputs { snapshot: &self.0, catalog: &catalog, instance_of: &|_| None, gates, now: at(second) };
        let judgement = judge(&self.0, review(&inputs, &mut Activity::default()), gates);
        let closed = judgement.closed(&BTreeMap::new(), moves);
        let brief = |case: &Case<'_>| {
            let Some(ruling) = &case.ruling else { return "-".to_owned() };
            let step = format!("{ruling:?}").split(['(', ' ']).next().unwrap().to_owned();
            let deadline = ruling.wish().deadline.map(|it| format!(" by {}", it.as_second() - at(0).as_second()));
            let closed = if closed.contains(&*case.review.claim.name) { ", closed" } else { "" };
            format!("{step}{}{closed}", deadline.unwrap_or_default())
        };
        judgement.cases.iter().map(brief).collect()
    }
}

fn plain() -> Value {
    json!({})
}

fn job() -> Option<Value> {
    Some(json!({"spec": {"containers": [{"name": "c", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]}}))
}

fn service() -> Option<Value> {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "u"});
    Some(
        json!({"metadata": {"ownerReferences": [owner]}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
    )
}

/// Its hash is not the pool's, and its `terminationGracePeriod` is 1,000 s.
fn drifted(waiting_since: Option<i64>) -> Value {
    let annotations = json!({
        keys::NODE_POOL_HASH: "old", keys::NODE_POOL_HASH_VERSION: crate::nodepool::HASH_VERSION,
        keys::WAITING_SINCE: waiting_since.map(at),
    });
    let conditions = passed(&[INITIALIZED, DRIFTED], 0)["status"]["conditions"].clone();
    json!({"metadata": {"annotations": annotations}, "spec": {"terminationGracePeriod": "1000s"}, "status": {"conditions": conditions}})
}

fn closed() -> Value {
    json!({"metadata": {"annotations": {keys::AWAITING_JOBS: "true"}}, "spec": {"unschedulable": true}})
}

fn removal_of(snapshot: &Snapshot, name: &str) -> Move {
    let record = json!({
        "version": 1, "id": "move", "cause": "Empty", "started": at(0), "members": [name],
        "replacements": [], "targets": [], "overdue": false, "pods": [],
    });
    Move {
        record: serde_json::from_value(record).unwrap(),
        members: vec![(Arc::clone(&snapshot.node_claims[name]), BTreeSet::new())],
        launch: Vec::new(),
        budget: Some(Reason::Empty),
        is_rationed: false,
    }
}

fn sick(kind: &str, status: &str, reason: &str) -> Value {
    let fault = json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": at(0)});
    json!({"status": {"conditions": [fault, {"type": "Ready", "status": "True"}]}})
}

#[test]
fn an_expired_node_waits_for_its_job_within_its_grace_period_and_always_tries_a_replacement() {
    for (period, pod, second, expected) in [
        (json!("400s"), job(), 99, "-"),
        (json!("400s"), job(), 269, "Wait by 500, closed"),
        (json!("400s"), job(), 270, "Replace by 500, closed"),
        (json!("400s"), job(), 370, "Remove by 500"),
        (json!("400s"), service(), 100, "Replace by 500, closed"),
        (json!("400s"), service(), 370, "Remove by 500"),
        (Value::Null, job(), 1_000_000, "Wait, closed"),
        (Value::Null, service(), 1_000_000, "Replace"),
    ] {
        let claim = json!({"spec": {"expireAfter": "100s", "terminationGracePeriod": period}});
        assert_eq!(Cluster::with_budget("0").with(claim, plain(), pod).at(second), [expected], "{period} at {second}");
    }
}

#[test]
fn the_grace_period_of_a_drifted_node_counts_from_when_it_was_closed() {
    for (case, budget, claim, node, expected) in [
        ("a budget of 0 closes nothing", "0", drifted(None), plain(), "Wait"),
        ("and opens what was closed", "0", drifted(None), closed(), "Wait"),
        ("it drifted long ago", "1", drifted(None), plain(), "Wait, closed"),
        ("it was closed lately", "1", drifted(Some(4500)), closed(), "Wait by 5500, closed"),
        ("its time is up", "1", drifted(Some(4030)), closed(), "Replace by 5030, closed"),
    ] {
        assert_eq!(Cluster::with_budget(budget).with(claim, node, job()).at(5000), [expected], "{case}");
    }
}

#[test]
fn a_node_that_must_wait_gives_way_to_one_that_can_go_now() {
    let cluster = |budget| {
        Cluster::with_budget(budget).with(drifted(None), closed(), job()).with(drifted(None), plain(), service())
    };
    assert_eq!(cluster("1").at(0), ["Wait", "Replace"]);
    assert_eq!(cluster("2").at(0), ["Wait, closed", "Replace"]);
}

#[test]
fn a_node_that_awaits_maintenance_stays_closed_when_its_drift_is_overdue_too() {
    let notices = json!({"announced": {"what": "maintenance", "notBefore": at(1_000_000)}}).to_string();
    let claim = merged(drifted(Some(0)), json!({"metadata": {"annotations": {keys::NOTICES: notices}}}));
    assert_eq!(Cluster::with_budget("0").with(claim, closed(), job()).at(5000), ["Replace by 5030, closed"]);
}

#[test]
fn a_move_that_has_written_only_its_record_uses_the_budget() {
    let begun = json!({"metadata": {"annotations": {keys::DISRUPTION: "{}"}}});
    let cluster = Cluster::with_budget("1").with(begun, plain(), None).with(drifted(None), plain(), job());
    assert_eq!(cluster.at(0), ["-", "Wait"]);
}

#[test]
fn a_node_is_closed_only_once_the_last_has_been_opened() {
    for (node, expected) in [(closed(), "Wait"), (plain(), "Wait, closed")] {
        let cluster = Cluster::with_budget("1").with(plain(), node, job()).with(drifted(None), plain(), job());
        assert_eq!(cluster.at(0), ["-", expected]);
    }
}

#[test]
fn a_closed_node_gives_way_to_a_move_whatever_their_names() {
    for (nodes, moved) in [([closed(), plain()], "n1"), ([plain(), closed()], "n0")] {
        let add = |cluster: Cluster, node| cluster.with(drifted(None), node, service());
        let cluster = nodes.into_iter().fold(Cluster::with_budget("1"), add);
        assert_eq!(cluster.before(&[removal_of(&cluster.0, moved)], 0), ["Replace", "Replace"], "{moved}");
    }
}

#[test]
fn only_one_node_of_a_pod_disruption_budget_is_on_the_clock() {
    let cluster =
        Cluster::with_budget("100%").with(drifted(None), plain(), service()).with(drifted(None), plain(), service());
    assert_eq!(cluster.with_spent_pod_budget().at(5000), ["Wait, closed", "Wait"]);
}

#[test]
fn maintenance_closes_a_node_at_once_and_takes_it_only_in_time() {
    let notices = json!({"listed": {"what": "instance-stop", "notBefore": at(100_060)}}).to_string();
    let claim = json!({"metadata": {"annotations": {keys::NOTICES: notices}}});
    let cluster = Cluster::with_budget("0").with(claim, plain(), job());
    let rulings = [0, 98_769, 98_770, 99_370].map(|second| cluster.at(second).remove(0));
    assert_eq!(
        rulings,
        ["Wait by 100000, closed", "Wait by 100000, closed", "Replace by 100000, closed", "Remove by 100000"]
    );
}

#[test]
fn a_smaller_static_pool_keeps_the_node_with_the_job() {
    let cluster = |replicas: u32| {
        Cluster::new(json!({"replicas": replicas})).with(plain(), plain(), job()).with(plain(), plain(), service())
    };
    assert_eq!(cluster(1).at(0), ["-", "Replace"]);
    assert_eq!(cluster(0).at(0), ["Wait, closed", "Replace"]);
}

#[test]
fn repair_goes_by_the_fault_the_pods_and_the_budget() {
    let xid = |number: u32| sick("AcceleratedHardwareReady", "False", &format!("NvidiaXID{number}Error"));
    let rebooted =
        |count: u32| json!({"metadata": {"annotations": {keys::REBOOTS: json!({"count": count}).to_string()}}});
    let vetoed = merged(xid(48), json!({"metadata": {"annotations": {keys::DO_NOT_REPAIR: "true"}}}));
    for (case, budget, claim, node, pod, expected) in [
        ("a silent kubelet", "1", plain(), sick("Ready", "Unknown", ""), job(), "Remove by 1800"),
        ("but no budget", "0", plain(), sick("Ready", "Unknown", ""), job(), "Stay by 1800"),
        ("a job may be on a good GPU", "1", plain(), xid(48), job(), "Wait, closed"),
        ("a reboot cures it", "1", rebooted(1), xid(48), service(), "Reboot"),
        ("two have not", "1", rebooted(2), xid(48), service(), "Replace"),
        ("none would", "1", plain(), xid(79), service(), "Replace"),
        ("the user says no", "1", plain(), vetoed, service(), "Stay"),
    ] {
        let ruling = Cluster::with_budget(budget).with(claim, node, pod).at(1800).remove(0);
        assert_eq!(ruling, expected, "{case}");
    }
}

#[test]
fn a_sick_node_that_is_not_ready_for_a_moment_keeps_its_job() {
    let failing = json!({keys::NOTICES: json!({"systemCheckFailingSince": at(-600)}).to_string()});
    let claim = json!({"metadata": {"annotations": failing}});
    let cluster = Cluster::with_budget("1").with(claim, sick("Ready", "False", ""), job());
    assert_eq!([cluster.at(119), cluster.at(120)], [["Wait, closed"], ["Remove by 120"]]);
}

#[test]
fn repair_is_timed_from_the_first_fault() {
    let marked = json!({"metadata": {"annotations": {keys::UNHEALTHY_SINCE: at(-1000)}}});
    for (claim, expected) in [(plain(), "-"), (marked, "Remove by 800")] {
        assert_eq!(Cluster::with_budget("1").with(claim, sick("Ready", "Unknown", ""), None).at(800), [expected]);
    }
}

#[test]
fn a_fifth_of_a_pool_rounded_up_may_be_repaired_whatever_the_signal() {
    let failing =
        json!({"metadata": {"annotations": {keys::NOTICES: json!({"systemCheckFailingSince": at(0)}).to_string()}}});
    for (well, expected) in [(3, ["Stay", "Stay"]), (4, ["Replace", "Remove by 1800"])] {
        let sick = Cluster::with_budget("100%").with(failing.clone(), plain(), None).with(
            plain(),
            sick("Ready", "False", ""),
            None,
        );
        let cluster = (0..well).fold(sick, |cluster, _| cluster.with(plain(), plain(), None));
        assert_eq!(cluster.at(1800)[..2], expected, "beside {well} healthy nodes");
    }
}

#[test]
fn a_move_is_dropped_if_its_node_was_booked_during_the_search() {
    let basis = Cluster::with_budget("100%").with(plain(), plain(), None).0;
    let attempt = json!({"version": 1, "number": 1, "stands": true, "seats": {"n0": [1]}});
    let request = json!({
        "metadata": {"name": "job", "uid": "u", "annotations": {keys::ATTEMPT: attempt.to_string()}},
        "spec": {"provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io", "podSets": []},
    });
    let request = tenon_model::ProvisioningRequest::convert(&serde_json::from_value(request).unwrap()).unwrap();
    let mut booked = basis.clone();
    booked.insert(request.key.clone(), request);

    for (current, left) in [(&basis, 1), (&booked, 0)] {
        let mut moves = vec![removal_of(&basis, "n0")];
        admit(&mut moves, &basis, current, at(0));
        assert_eq!(moves.len(), left);
    }
}

#[test]
fn a_node_that_is_closed_for_its_age_uses_the_budget_but_reopens_no_other() {
    for (node, expected) in [(plain(), "Wait"), (closed(), "Wait, closed")] {
        let expired = json!({"spec": {"expireAfter": "100s"}});
        let cluster = Cluster::with_budget("1").with(expired, closed(), job()).with(drifted(None), node, job());
        assert_eq!(cluster.at(5000), ["Wait, closed", expected]);
    }
}
