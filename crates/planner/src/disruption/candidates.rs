//! The nodes that may be disrupted, and why the others may not.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tenon_api::{
    keys,
    nodeclaim::{DRIFTED, INITIALIZED},
    nodepool::ConsolidationPolicy,
};
use tenon_model::{Machine, NodeClaim, NodePool, Pod, Snapshot, gang::Gangs};

use super::{Allowances, Decision, Reason, Settings, Stay, Terms, View, why_pod_stays};
use crate::{Options, wanted::is_leaving};

pub(super) struct Candidate<'a> {
    pub name: &'a str,
    pub machine: Machine<'a>,
    pub pool: &'a NodePool,
    pub reason: Reason,
    /// Those that would need another node.
    pub pods: Vec<&'a Pod>,
    pub drifted_since: Option<Timestamp>,
    pub terms: Terms,
    pub hosts_a_gang: bool,
}

impl Candidate<'_> {
    /// Why a budget, of its pool or of its pods, keeps it from going now.
    pub(super) fn hindrance(&self, allowances: &Allowances<'_>) -> Option<Stay> {
        let spent = self.terms.budget.filter(|reason| allowances.left(&self.pool.name, *reason) == 0);
        let waiting =
            |pod: &&Pod| Some(Stay::Protected { pod: pod.key.clone(), protection: allowances.turn_taken(pod)? });
        spent.map(Stay::Budget).or_else(|| self.pods.iter().filter(|_| !self.terms.is_overdue).find_map(waiting))
    }

    pub(super) fn spend(&self, allowances: &mut Allowances<'_>) {
        allowances.spend(&self.pool.name, self.pods.iter().copied());
    }
}

/// The name under which a decision speaks of a machine.
pub(super) fn name_of<'a>(machine: &Machine<'a>) -> &'a str {
    machine.claim.map_or(machine.name(), |claim| &claim.name)
}

/// Whether a node has finished starting.
pub(super) fn is_up(machine: &Machine<'_>, settings: &Settings) -> bool {
    let initialized = |claim: &NodeClaim| claim.condition(INITIALIZED).map_or(settings.is_rehearsal, |c| c.is_true());
    machine.node.is_some() && machine.claim.is_none_or(initialized)
}

pub(super) fn drifted_since(machine: &Machine<'_>) -> Option<Timestamp> {
    machine.claim?.condition(DRIFTED).filter(|drifted| drifted.is_true()).map(|drifted| drifted.since())
}

/// Notes in `decision` why each other node of ours stays.
pub(super) fn find<'a>(view: View<'a>, allowances: &Allowances<'a>, decision: &mut Decision) -> Vec<Candidate<'a>> {
    let View { snapshot, options, settings, machines, stages, .. } = view;
    let is_ours = |machine: &&Machine<'_>| match machine.claim {
        Some(claim) => claim.is_managed(),
        None => settings.is_rehearsal && machine.label(keys::NODE_POOL).is_some(),
    };
    let (mut candidates, gangs) = (Vec::new(), snapshot.gangs());
    for machine in machines.iter().filter(is_ours) {
        let is_due = stages.due.contains_key(name_of(machine));
        let exam = Exam {
            snapshot,
            settings,
            gangs: &gangs,
            allowances,
            machine: *machine,
            pods: snapshot.residents(machine).unfinished(),
            is_due,
        };
        match exam.pool(options).and_then(|pool| exam.candidate(pool)) {
            Ok(candidate) => candidates.push(candidate),
            Err(stay) => drop(decision.stays.insert(name_of(machine).to_owned(), stay)),
        }
    }
    candidates
}

struct Exam<'a, 'e> {
    snapshot: &'a Snapshot,
    settings: &'e Settings,
    gangs: &'e Gangs<'a>,
    allowances: &'e Allowances<'a>,
    machine: Machine<'a>,
    pods: &'a [Arc<Pod>],
    /// Its replacement is paid for already. It had waited when that was decided, and the move itself may bring it pods.
    is_due: bool,
}

impl<'a> Exam<'a, '_> {
    /// The node's pool, unless something rules out every kind of disruption.
    fn pool(&self, options: &Options) -> Result<&'a NodePool, Stay> {
        let Machine { claim, node } = self.machine;
        let pool = self.machine.label(keys::NODE_POOL).and_then(|name| self.snapshot.node_pools.get(name));
        let pool = pool.filter(|pool| pool.is_managed() && !pool.is_deleting()).ok_or(Stay::NoPool)?;
        let annotation = |key| node.and_then(|node| node.annotations.get(key)).map(String::as_str);
        let names = [self.machine.name(), name_of(&self.machine)];
        if is_leaving(&self.machine) || claim.is_some_and(NodeClaim::is_being_disrupted) {
            Err(Stay::Leaving)
        } else if let Some(cause) = names.iter().find_map(|name| self.settings.kept.get(*name)) {
            Err(Stay::Kept(cause.clone()))
        } else if !is_up(&self.machine, self.settings) || annotation(keys::HELD).is_some() {
            Err(Stay::Starting)
        } else if annotation(keys::DO_NOT_DISRUPT) == Some("true") && self.terms().is_none() {
            Err(Stay::Annotated)
        } else if names.iter().any(|name| options.off_limits.contains(*name)) {
            Err(Stay::Kept("it is booked".to_owned()))
        } else {
            Ok(pool)
        }
    }

    fn terms(&self) -> Option<Terms> {
        self.settings.replace.get(name_of(&self.machine)).copied()
    }

    fn candidate(&self, pool: &'a NodePool) -> Result<Candidate<'a>, Stay> {
        let pods: Vec<&Pod> = self.pods.iter().map(|pod| &**pod).filter(|pod| pod.is_reschedulable()).collect();
        let drifted_since = drifted_since(&self.machine);
        let terms = self.terms().or(drifted_since.map(|_| Terms::default()));
        let protected = |pod: &Arc<Pod>| {
            let protection = why_pod_stays(self.snapshot, Some(pool), pod, self.settings.now)?;
            Some(Stay::Protected { pod: pod.key.clone(), protection })
        };
        if let Some(stay) = self.pods.iter().find_map(protected).filter(|_| !terms.is_some_and(|it| it.is_overdue)) {
            return Err(stay);
        }
        let within_budget = |reason| (reason, Terms { budget: Some(reason), is_overdue: false });
        let may_go_as_empty = || !self.allowances.is_closed(&pool.name, Reason::Empty);
        let (reason, terms) = match (terms, self.consolidation(pool, &pods)) {
            (Some(terms), Ok(Reason::Empty)) if terms == Terms::default() && may_go_as_empty() => {
                within_budget(Reason::Empty)
            }
            (Some(terms), _) => (Reason::Drifted, terms),
            (None, reason) => within_budget(reason?),
        };
        let (name, hosts_a_gang) = (name_of(&self.machine), self.gang_member(&pods).is_some());
        Ok(Candidate { name, machine: self.machine, pool, reason, pods, drifted_since, terms, hosts_a_gang })
    }

    fn gang_member(&self, pods: &[&Pod]) -> Option<Stay> {
        pods.iter()
            .find_map(|pod| Some(Stay::InGang { pod: pod.key.clone(), gang: self.gangs.of(pod)?.id.to_string() }))
    }

    fn consolidation(&self, pool: &NodePool, pods: &[&Pod]) -> Result<Reason, Stay> {
        if pool.is_static() {
            return Err(Stay::Static);
        }
        let disruption = &pool.object.spec.disruption;
        let quiet = disruption.consolidate_after.get().ok_or(Stay::NeverConsolidated)?.max(self.settings.settle_time);
        if !pods.is_empty() && disruption.consolidation_policy == ConsolidationPolicy::WhenEmpty {
            return Err(Stay::OnlyWhenEmpty);
        }
        if let Some(stay) = self.gang_member(pods) {
            return Err(stay);
        }
        let adopted = self.machine.claim.and_then(|claim| claim.annotation(keys::ADOPTED)?.parse().ok());
        let waits = [
            self.pending_until(self.last_change(), quiet).map(Stay::Unsettled),
            self.pending_until(adopted, self.settings.adoption_grace).filter(|_| !pods.is_empty()).map(Stay::Adopted),
        ];
        match waits.into_iter().flatten().find(|_| !self.settings.is_rehearsal && !self.is_due) {
            Some(wait) => Err(wait),
            None if pods.is_empty() => Ok(Reason::Empty),
            None => Ok(Reason::Underutilized),
        }
    }

    /// When the node was initialized, or a pod last came to it or left it.
    fn last_change(&self) -> Option<Timestamp> {
        let claim = self.machine.claim?;
        let bound = self.pods.iter().filter(|pod| !pod.belongs_to_node()).filter_map(|pod| pod.bound_at);
        bound
            .chain(claim.last_pod_event())
            .chain(claim.condition(INITIALIZED).map(|initialized| initialized.since()))
            .max()
    }

    /// The end of a period, if that is still to come.
    fn pending_until(&self, start: Option<Timestamp>, period: Duration) -> Option<Timestamp> {
        Some(start?.checked_add(period).unwrap_or(Timestamp::MAX)).filter(|end| self.settings.now < *end)
    }
}
