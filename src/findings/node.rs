//! What a NodeClaim waits for, and why a node stays.

use std::sync::Arc;

use tenon_api::{
    keys,
    nodeclaim::{
        DISRUPTION_REASON, DRAINED, INITIALIZED, INSTANCE_TERMINATING, LAUNCHED, REBOOTING, REGISTERED,
        VOLUMES_DETACHED,
    },
};
use tenon_model::{Closure, Machine, Node, NodeClaim, Pod};
use tenon_planner::disruption::Reason;
use tenon_policy::{
    cost,
    lifecycle::{Deadlines, Inspector},
    machine::is_work,
    removal::{Cause, judge::Ruling},
    time::{after, elapsed},
};

use super::{Explanation, View};
use crate::output::words;

pub(crate) fn explain_claim(view: &View<'_>, claim: &NodeClaim) -> Explanation {
    let machine = view.snapshot.machines().into_iter().find(|it| it.claim.is_some_and(|it| it.name == claim.name));
    explain(view, machine.unwrap_or(Machine { claim: Some(claim), node: None }))
}

pub(crate) fn explain_node(view: &View<'_>, node: &Node) -> Explanation {
    let machine = view.snapshot.machines().into_iter().find(|it| it.node.is_some_and(|it| it.name == node.name));
    explain(view, machine.unwrap_or(Machine { claim: None, node: Some(node) }))
}

fn explain(view: &View<'_>, machine: Machine<'_>) -> Explanation {
    let pods = view.snapshot.pods.on(machine.name()).all();
    let work: Vec<_> = pods.iter().filter(|pod| is_work(pod)).map(|pod| &pod.key).collect();
    let work = (!work.is_empty()).then(|| format!("it runs {}", words::pods(work)));
    state(view, machine, pods).with(cordons(view, machine)).with(identity(machine)).with(work)
}

/// What a machine waits for, or why it stays. `pods` are those on it.
pub(crate) fn state(view: &View<'_>, machine: Machine<'_>, pods: &[Arc<Pod>]) -> Explanation {
    match machine.claim.filter(|claim| claim.is_managed()) {
        None => {
            let warnings = view.decide(view.snapshot).plan.warnings.into_iter();
            let own = warnings.filter(|warning| warning.object.kind == "Node" && warning.object.name == machine.name());
            Explanation::new("NotManaged", "Tenon did not launch it, and never removes it")
                .with(own.map(|it| it.message))
        }
        Some(claim) if machine.is_deleting() => leaving(claim),
        Some(claim) if !claim.is_initialized() => starting(view, claim, machine.node, pods),
        Some(claim) => staying(view, claim),
    }
}

/// A sentence for each reason that a node is cordoned for.
fn cordons(view: &View<'_>, machine: Machine<'_>) -> Vec<String> {
    let Some(node) = machine.node.filter(|node| node.cordoned) else { return Vec::new() };
    let why = |closure| match closure {
        Closure::Turn => "it is cordoned until its turn to take pods comes".to_owned(),
        Closure::Removal => "it is cordoned, so that no new job keeps it from going".to_owned(),
        Closure::Cost => {
            let price = cost::price_of(&machine, view.catalog);
            let cheapest = view.worths().cheapest_like(&machine, view.catalog).unwrap_or(price);
            format!(
                "it is cordoned, and opens only for pods that are worth its {} an hour. A small job has a node for {}, so \
                 keeping it off saves up to {} an hour once the others have ended",
                words::hourly(price),
                words::hourly(cheapest),
                words::hourly(price.saturating_sub(cheapest))
            )
        }
    };
    let ours: Vec<_> = Closure::ALL.into_iter().filter(|closure| node.is_closed_for(*closure)).map(why).collect();
    let others = || vec![format!("it is cordoned, but not by Tenon: `kubectl uncordon {}` opens it", node.name)];
    if ours.is_empty() { others() } else { ours }
}

fn identity(machine: Machine<'_>) -> Option<String> {
    let (instance_type, zone) = (machine.label(keys::INSTANCE_TYPE)?, machine.label(keys::ZONE)?);
    let capacity_type = machine.label(keys::CAPACITY_TYPE).map(|it| format!(", {it}")).unwrap_or_default();
    let pool = machine.label(keys::NODE_POOL).map(|pool| format!(", of pool {pool}")).unwrap_or_default();
    Some(format!("it is a {instance_type} in {zone}{capacity_type}{pool}"))
}

fn starting(view: &View<'_>, claim: &NodeClaim, node: Option<&Node>, pods: &[Arc<Pod>]) -> Explanation {
    let deadlines = Deadlines::of(view.snapshot, claim);
    let passed = |stage| claim.condition(stage).filter(|it| it.is_true()).map(|it| it.since());
    let (stage, awaited, start, deadline) = match (passed(LAUNCHED), passed(REGISTERED)) {
        (None, _) => (LAUNCHED, "an instance", claim.created(), deadlines.launch),
        (launched, None) => (REGISTERED, "its instance to join the cluster", launched, deadlines.registration),
        (_, registered) => (INITIALIZED, "its node to become usable", registered, deadlines.initialization),
    };
    let gap = node
        .filter(|_| stage == INITIALIZED)
        .and_then(|node| Inspector::new(view.snapshot, view.catalog).gap(claim, node, pods));
    let reported = claim.condition(stage).map(|it| (it.reason.as_str(), it.message.clone()));
    let (reason, cause) =
        gap.map(|gap| (gap.reason, gap.message)).or(reported).unwrap_or(("LaunchPending", String::new()));

    let start = start.unwrap_or(view.now);
    let end = match elapsed(view.now, after(start, deadline)) {
        left if left.is_zero() => "its deadline has passed, so it is replaced once no work runs on it".to_owned(),
        left => format!("it is replaced in {} if that does not change", words::duration(left)),
    };
    let summary = format!("it has waited {} for {awaited}", words::duration(view.since(start)));
    Explanation::new(reason, summary).with(Some(cause).filter(|cause| !cause.is_empty())).with([end])
}

fn leaving(claim: &NodeClaim) -> Explanation {
    let unmet = [DRAINED, VOLUMES_DETACHED].into_iter().filter_map(|it| claim.condition(it)).find(|it| !it.is_true());
    let deadline =
        claim.annotation(keys::TERMINATION_TIMESTAMP).map(|at| format!("pods that remain are deleted by {at}"));
    match unmet.filter(|_| !claim.is(INSTANCE_TERMINATING)) {
        Some(unmet) => Explanation::new(&unmet.reason, "it is being removed").with([&unmet.message]).with(deadline),
        None => Explanation::new("Terminating", "it is being removed, and goes once its instance has ended"),
    }
}

fn staying(view: &View<'_>, claim: &NodeClaim) -> Explanation {
    let (assessment, name) = (view.assessment(), &claim.name);
    let is_set = |kind| claim.condition(kind).filter(|condition| condition.is_true());
    let state = match (is_set(DISRUPTION_REASON), is_set(REBOOTING), assessment.rulings.get(name)) {
        (Some(moving), ..) => Explanation::new(&moving.reason, "it goes once its replacements are initialized"),
        (_, Some(reboot), _) => {
            Explanation::new(&reboot.reason, "it is being rebooted for repair").with([&reboot.message])
        }
        (.., Some(ruling @ Ruling::Stay(wish, _))) if matches!(wish.cause, Cause::Fault { .. }) => {
            Explanation::new("NodeRepairBlocked", ruling)
        }
        (.., Some(ruling @ (Ruling::Stay(..) | Ruling::Wait { .. }))) => Explanation::new("DisruptionBlocked", ruling),
        (.., Some(ruling @ (Ruling::Remove(_) | Ruling::Reboot(_)))) => Explanation::new("Terminating", ruling),
        (.., wish) => by_the_search(view, name).with(wish.filter(|it| it.wish().cause != Cause::Drift)),
    };
    state.with(assessment.drift.get(name).map(|(reason, message)| format!("it has drifted ({reason}): {message}")))
}

fn by_the_search(view: &View<'_>, name: &String) -> Explanation {
    let decision = view.moves();
    match (decision.moves.iter().find(|made| made.remove.contains(name)), decision.stays.get(name)) {
        (Some(made), _) => {
            let nodes = words::counted(made.launch.len(), "new node");
            let saving =
                (made.reason != Reason::Drifted).then(|| format!("; that saves {}", words::cost(made.saving())));
            Explanation::new(
                &format!("{:?}", made.reason),
                format!("it is about to go, for {nodes}{}", saving.unwrap_or_default()),
            )
        }
        (None, Some(stay)) => Explanation::new(stay.reason(), format!("it stays: {stay}")),
        (None, None) => Explanation::new("Unconsolidatable", "it stays: no move was found for it in this round"),
    }
}
