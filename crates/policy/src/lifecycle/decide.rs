//! The next step for one machine.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tenon_api::{
    Condition,
    duration::spell,
    keys,
    nodeclaim::{INITIALIZED, LAUNCHED, REGISTERED},
};
use tenon_model::{Machine, Node, NodeClaim, Pod};

use super::{Deadlines, Ending, Inspector};
use crate::{
    launch::Record,
    machine::{has_finalizer, is_shown, is_work},
    time::elapsed,
};

/// On a NodeClaim, once its instance carries the names of the claim and the node.
pub const TAGGED: &str = "karpenter.k8s.aws/tagged";
const REMIND_EVERY: Duration = Duration::from_mins(2);

/// What has been seen of the Nodes that have a NodeClaim's provider id. It counts only until the NodeClaim has registered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sighting {
    pub nodes: usize,
    /// One was there and has been deleted. Its kubelet does not register again.
    pub was_deleted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Nothing is due until something changes.
    Rest,
    /// Nothing is due for `left`. The warning is on the NodeClaim already, and is worth repeating as an Event.
    Wait {
        left: Duration,
        warning: Option<Condition>,
    },
    Register,
    Initialize,
    Tag,
    /// Ask EC2 about an instance that is slow to join.
    Diagnose,
    Report {
        condition: Condition,
        warn: bool,
    },
    /// The deadline has passed, but work runs on the node.
    Keep(Condition),
    GiveUp(Ending),
    /// The Node is being deleted or has gone, so its NodeClaim goes too.
    FollowNode,
    Terminate,
}

pub fn decide(
    inspector: &Inspector,
    machine: Machine,
    Sighting { nodes: twins, was_deleted }: Sighting,
    now: Timestamp,
) -> Step {
    let Some(claim) = machine.claim else {
        let is_ours = |node: &Node| has_finalizer(&node.finalizers) && node.label(keys::NODE_CLASS).is_some();
        return if machine.is_deleting() && machine.node.is_some_and(is_ours) { Step::Terminate } else { Step::Rest };
    };
    if !claim.is_managed() {
        return Step::Rest;
    }
    if claim.deletion().is_some() {
        // The launcher must first find out whether an instance exists, and may need this claim to find that out.
        let is_due = has_finalizer(claim.finalizers()) && Record::of(claim).is_none();
        return if is_due { Step::Terminate } else { Step::Rest };
    }
    let deadlines = Deadlines::of(inspector.snapshot, claim);
    if claim.provider_id().is_none() {
        return await_launch(claim, deadlines.launch, now);
    }
    let is_registered = claim.is(REGISTERED);
    let node = match machine.node {
        Some(node) if node.deletion.is_some() => return Step::FollowNode,
        Some(node) if twins <= 1 || is_registered => node,
        None if is_registered || was_deleted => return Step::FollowNode,
        _ => return await_node(claim, twins, deadlines.registration, now),
    };
    if !is_registered || node.label(keys::REGISTERED).is_none() || !has_finalizer(&node.finalizers) {
        return Step::Register;
    }
    if !claim.is_initialized() {
        return await_devices(
            inspector,
            claim,
            node,
            inspector.snapshot.residents(&machine).all(),
            deadlines.initialization,
            now,
        );
    }
    match (node.label(keys::INITIALIZED), claim.annotation(TAGGED)) {
        (None, _) => Step::Initialize,
        (_, None) => Step::Tag,
        _ => Step::Rest,
    }
}

/// How long ago a stage was passed, or else the claim created.
pub fn time_since(claim: &NodeClaim, stage: &str, now: Timestamp) -> Duration {
    let passed = claim.condition(stage).filter(|condition| condition.is_true()).map(Condition::since);
    elapsed(passed.or(claim.created()).unwrap_or(now), now)
}

fn await_launch(claim: &NodeClaim, deadline: Duration, now: Timestamp) -> Step {
    let waited = time_since(claim, LAUNCHED, now);
    if waited < deadline {
        return wait(deadline - waited);
    }
    let last = claim.condition(LAUNCHED).map_or("no attempt was finished", |condition| &condition.message);
    let overdue = format!("no instance after {}: ", spell(deadline));
    let message = format!("{overdue}{}", last.trim_start_matches(&overdue));
    Step::GiveUp(Ending::fruitless(Condition::failed(LAUNCHED, "LaunchTimeout", message), "launch_timeout"))
}

fn await_node(claim: &NodeClaim, twins: usize, deadline: Duration, now: Timestamp) -> Step {
    let waited = time_since(claim, LAUNCHED, now);
    if twins <= 1 {
        let patience = Deadlines::patience(deadline);
        return if waited < patience { wait(patience - waited) } else { Step::Diagnose };
    }
    let id = claim.provider_id().unwrap_or_default();
    let message = format!("{twins} Nodes have the provider id {id}; delete those that no kubelet keeps Ready");
    let condition = Condition::failed(REGISTERED, "MultipleNodesFound", message);
    if waited < deadline {
        report(claim, condition, true, deadline - waited)
    } else {
        Step::GiveUp(Ending::fruitless(condition, "registration_timeout"))
    }
}

fn await_devices(
    inspector: &Inspector,
    claim: &NodeClaim,
    node: &Node,
    pods: &[Arc<Pod>],
    deadline: Duration,
    now: Timestamp,
) -> Step {
    let Some(gap) = inspector.gap(claim, node, pods) else { return Step::Initialize };
    let waited = time_since(claim, REGISTERED, now);
    if waited < deadline {
        let patience = Deadlines::patience(deadline);
        let (warn, end) = if waited < patience { (false, patience) } else { (true, deadline) };
        return report(claim, Condition::unknown(INITIALIZED, gap.reason, gap.message), warn, end - waited);
    }
    let overdue = |outcome: &str| {
        let message = format!("not initialized after {}{outcome}: {}", spell(deadline), gap.message);
        Condition::failed(INITIALIZED, "InitializationTimeout", message)
    };
    if !pods.iter().any(|pod| is_work(pod)) {
        return Step::GiveUp(Ending::fruitless(overdue(""), "initialization_timeout"));
    }
    let kept = overdue(", but kept because work runs on it, and counted for what it really has");
    if is_shown(claim, &kept) { Step::Rest } else { Step::Keep(kept) }
}

fn wait(left: Duration) -> Step {
    Step::Wait { left, warning: None }
}

fn report(claim: &NodeClaim, condition: Condition, warn: bool, left: Duration) -> Step {
    match is_shown(claim, &condition) {
        true => {
            Step::Wait { left: if warn { left.min(REMIND_EVERY) } else { left }, warning: warn.then_some(condition) }
        }
        false => Step::Report { condition, warn },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, claim, merged, node, passed, pod};

    fn step(claim_patch: Value, node_patch: Option<Value>, work: bool, second: i64) -> Step {
        let (claim, node) = (claim("c", claim_patch), node_patch.map(|patch| node("n", patch)));
        let pods = work.then(|| Arc::new(pod("p", json!({"spec": {"nodeName": "n"}})))).into_iter().collect();
        let (snapshot, catalog) =
            (tenon_model::Snapshot { pods, ..Default::default() }, tenon_catalog::Catalog::of([], Default::default()));
        decide(
            &Inspector::new(&snapshot, &catalog),
            Machine { claim: Some(&claim), node: node.as_ref() },
            Sighting { nodes: 1, was_deleted: false },
            at(second),
        )
    }

    fn reason(step: Step) -> String {
        match step {
            Step::GiveUp(ending) => format!("give up: {}", ending.condition.reason),
            Step::Keep(condition) => format!("keep: {}", condition.reason),
            Step::Report { condition, warn } => format!("{}: {}", if warn { "warn" } else { "note" }, condition.reason),
            Step::Wait { left, warning: None } => format!("wait {left:?}"),
            Step::Wait { left, warning: Some(warning) } => format!("wait {left:?}: {}", warning.reason),
            step => format!("{step:?}"),
        }
    }

    #[test]
    fn each_stage_is_waited_for_then_explained_then_given_up() {
        let (launched, registered) = (|| passed(&[LAUNCHED], 100), || passed(&[LAUNCHED, REGISTERED], 200));
        let ready = || Some(json!({}));
        let not_ready = || Some(json!({"status": {"conditions": []}}));
        for (claim, node, work, second, expected) in [
            (json!({}), None, false, 299, "wait 1s"),
            (json!({}), None, false, 300, "give up: LaunchTimeout"),
            (launched(), None, false, 219, "wait 1s"),
            (launched(), None, false, 220, "Diagnose"),
            (launched(), not_ready(), false, 9999, "Register"),
            (registered(), not_ready(), false, 201, "note: NodeNotReady"),
            (registered(), not_ready(), false, 1099, "warn: NodeNotReady"),
            (registered(), not_ready(), false, 1100, "give up: InitializationTimeout"),
            (registered(), not_ready(), true, 1100, "keep: InitializationTimeout"),
            (registered(), ready(), false, 9999, "Initialize"),
            (registered(), None, false, 201, "FollowNode"),
        ] {
            assert_eq!(reason(step(claim, node, work, second)), expected, "at {second} s");
        }
    }

    #[test]
    fn what_is_shown_already_waits_for_the_next_moment_that_matters() {
        let not_ready = || Some(json!({"status": {"conditions": []}}));
        let mut claim = passed(&[LAUNCHED, REGISTERED], 200);
        let Step::Report { condition, .. } = step(claim.clone(), not_ready(), false, 201) else { panic!("no report") };
        claim["status"]["conditions"].as_array_mut().unwrap().push(json!(condition));
        assert_eq!(
            [202, 320, 1090].map(|second| reason(step(claim.clone(), not_ready(), false, second))),
            ["wait 118s", "wait 120s: NodeNotReady", "wait 10s: NodeNotReady"]
        );
    }

    #[test]
    fn a_deleted_claim_waits_for_its_launch_to_be_resolved() {
        let deleted = json!({"metadata": {"deletionTimestamp": at(1), "finalizers": [keys::TERMINATION_FINALIZER]}});
        let request = json!({"token": "t", "count": 1, "market": "spot", "tags": {}, "subnets": {}, "templates": []});
        let record = json!({"version": 1, "written": at(0), "members": ["c"], "request": request}).to_string();
        let launching = merged(deleted.clone(), json!({"metadata": {"annotations": {keys::LAUNCH: record}}}));
        assert_eq!([step(launching, None, false, 2), step(deleted, None, false, 2)], [Step::Rest, Step::Terminate]);
    }
}
