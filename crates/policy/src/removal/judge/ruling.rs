//! What is to become of one node, given its wishes.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use tenon_api::{keys, nodeclaim::DISRUPTION_REASON};
use tenon_model::{ObjectKey, Pod, Snapshot};
use tenon_planner::disruption::{Allowances, Protection, Reason, Terms, why_pod_stays};

use crate::{
    FeatureGates,
    machine::is_work,
    removal::{
        Cause, Wish,
        drain::{LEAD, time_to_stop},
        health::longest_flap,
        review::Review,
    },
    time::{Alarm, after, before, elapsed},
};

/// A PodDisruptionBudget that has a pod this young, and not ready, is taken to be recovering rather than stuck.
const STARTUP: Duration = Duration::from_mins(30);

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    Stay(Wish, Obstacle),
    /// It goes when a pod has ended, and meanwhile should take no other.
    Wait {
        wish: Wish,
        pod: Arc<Pod>,
        protection: Protection,
    },
    /// It goes once its pods have somewhere else to run.
    Replace(Wish, Terms),
    Reboot(Wish),
    /// Its drain begins now. Protected pods stay until the wish's deadline needs them gone.
    Remove(Wish),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it has the annotation {0}")]
    Annotated(&'static str),
    #[error("pod {0} runs on it")]
    InUse(ObjectKey),
    #[error("pod {pod} {protection}")]
    Protected { pod: ObjectKey, protection: Protection },
    #[error("pod {pod} {protection}, while other pods of that budget are being moved or are starting")]
    AwaitsTurn { pod: ObjectKey, protection: Protection },
    #[error("the disruption budgets of its NodePool allow no further node to go as {0:?} now")]
    Budget(Reason),
    #[error("not repaired while the gate NodeRepair is off")]
    RepairIsOff,
    #[error("not repaired while {unhealthy} of its pool's {all} nodes are unhealthy")]
    Epidemic { unhealthy: usize, all: usize },
}

impl Ruling {
    pub fn wish(&self) -> &Wish {
        let (Self::Stay(wish, _)
        | Self::Wait { wish, .. }
        | Self::Replace(wish, _)
        | Self::Reboot(wish)
        | Self::Remove(wish)) = self;
        wish
    }

    /// The budget of its pool that must have room. AWS's deadlines wait for none.
    pub(super) fn budget(&self) -> Option<Reason> {
        match self {
            Self::Replace(_, terms) => terms.budget,
            Self::Remove(wish) if wish.cause == Cause::Maintenance && wish.deadline.is_some() => None,
            _ => self.wish().cause.budget(),
        }
    }

    /// Of several rulings for one node, the one that goes furthest holds.
    fn reach(&self) -> impl Ord + use<> {
        let step = match self {
            Self::Stay(..) => 0,
            Self::Wait { .. } => 1,
            Self::Replace(..) => 3,
            // A node that is to go anyway is not worth a reboot.
            Self::Reboot(_) => 2,
            Self::Remove(_) => 4,
        };
        let deadline = self.wish().deadline.unwrap_or(Timestamp::MAX);
        (step, self.budget().is_none(), self.wish().cause.is_dated(), std::cmp::Reverse(deadline))
    }
}

/// What holds the node, as a sentence without its full stop.
impl fmt::Display for Ruling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Wish { message, deadline, .. } = self.wish();
        let limit = deadline.map(|deadline| format!(", or until {deadline:.0}")).unwrap_or_default();
        match self {
            Self::Stay(_, obstacle) => write!(f, "{message}; {obstacle}"),
            Self::Wait { pod, protection: Protection::GpuWork, .. } => {
                write!(f, "{message}; it stays until the GPU pod {} ends{limit}", pod.key)
            }
            Self::Wait { pod, protection, .. } => {
                write!(f, "{message}; it stays while pod {} {protection}{limit}", pod.key)
            }
            Self::Replace(..) => write!(f, "{message}; it goes once its pods have somewhere else to run{limit}"),
            Self::Reboot(_) => write!(f, "{message}; it is about to be rebooted"),
            Self::Remove(_) => write!(f, "{message}; it is about to be drained"),
        }
    }
}

/// The ruling on a wish that turns on no budget and cannot wait for a replacement. `None` for any other.
pub fn rule_at_once(wish: &Wish, pods: &[Arc<Pod>]) -> Option<Ruling> {
    let work = pods.iter().find(|pod| is_work(pod));
    match (wish.cause, work) {
        (Cause::Unused, Some(pod)) => Some(Ruling::Stay(wish.clone(), Obstacle::InUse(pod.key.clone()))),
        (Cause::Unused | Cause::Lost | Cause::Deleted, _) => Some(Ruling::Remove(wish.clone())),
        _ => None,
    }
}

/// What the rulings on all nodes go by.
pub(super) struct Bench<'a> {
    pub snapshot: &'a Snapshot,
    pub allowances: Allowances<'a>,
    pub health: BTreeMap<Option<&'a str>, (usize, usize)>,
    pub gates: FeatureGates,
    pub alarm: Alarm,
}

impl Bench<'_> {
    pub(super) fn rule(&mut self, review: &Review<'_>) -> Option<Ruling> {
        let earliest = review.wishes.iter().filter_map(|wish| wish.deadline).min();
        Some(match review.wishes.iter().map(|wish| self.weigh(review, wish)).max_by_key(Ruling::reach)? {
            Ruling::Replace(wish, terms) => Ruling::Replace(wish.by(earliest), terms),
            Ruling::Remove(wish) => Ruling::Remove(wish.by(earliest)),
            ruling => ruling,
        })
    }

    fn weigh(&mut self, review: &Review<'_>, wish: &Wish) -> Ruling {
        if let Some(ruling) = rule_at_once(wish, review.pods) {
            return ruling;
        }
        if let Some(obstacle) = self.veto(review, wish.cause) {
            return Ruling::Stay(wish.clone(), obstacle);
        }
        // No pod there can be shown to run, nor be evicted.
        if matches!(wish.cause, Cause::Fault { .. }) && self.has_fallen_silent(review) {
            return Ruling::Remove(wish.clone().by(Some(self.alarm.now)));
        }
        let protected = review
            .pods
            .iter()
            .filter_map(|pod| Some((pod, why_pod_stays(self.snapshot, review.pool, pod, self.alarm.now)?)));
        let holder = protected.min_by_key(|(_, protection)| (!protection.is_work(), protection.is_budget()));
        match (wish.deadline, holder) {
            (Some(deadline), holder) => self.meet_deadline(review, wish, deadline, holder),
            (None, Some((pod, protection))) => self.wait_for(review, wish, pod, protection),
            (None, None) => go(review, wish.clone(), Terms { budget: wish.cause.budget(), is_overdue: false }),
        }
    }

    fn has_fallen_silent(&mut self, review: &Review<'_>) -> bool {
        review.machine.node.is_none_or(|node| {
            let since = node.condition("Ready").and_then(|ready| ready.since);
            !node.is_ready()
                && since.is_none_or(|since| self.alarm.has_passed(Some(after(since, longest_flap(review.pool)))))
        })
    }

    fn veto(&self, review: &Review<'_>, cause: Cause) -> Option<Obstacle> {
        let annotated = |key| {
            let value = review.machine.node.and_then(|node| node.annotations.get(key));
            value.is_some_and(|value| value == "true").then_some(Obstacle::Annotated(key))
        };
        match cause {
            Cause::Drift | Cause::Surplus => annotated(keys::DO_NOT_DISRUPT),
            Cause::Fault { .. } if !self.gates.node_repair => Some(Obstacle::RepairIsOff),
            Cause::Fault { .. } => annotated(keys::DO_NOT_REPAIR).or_else(|| {
                // When many nodes fail together the cause is not in them, and new ones would fail too.
                let (unhealthy, all) = *self.health.get(&review.claim.pool_name())?;
                (unhealthy > all.div_ceil(5)).then_some(Obstacle::Epidemic { unhealthy, all })
            }),
            _ => None,
        }
    }

    /// Counting back from the deadline: the time that the pods need to stop, a lead for the drain, and a lead for the
    /// replacement to start.
    fn meet_deadline(
        &mut self,
        review: &Review<'_>,
        wish: &Wish,
        deadline: Timestamp,
        holder: Option<(&Arc<Pod>, Protection)>,
    ) -> Ruling {
        let period = review.claim.grace_period().filter(|_| wish.cause == Cause::Age);
        let lead = period.map_or(LEAD, |period| LEAD.min(period / 4));
        let drain_from = before(deadline, time_to_stop(review.pods).saturating_add(lead));
        if self.alarm.has_passed(Some(drain_from)) {
            return Ruling::Remove(wish.clone());
        }
        let is_overdue = self.alarm.has_passed(Some(before(drain_from, lead)));
        match holder.filter(|_| !is_overdue) {
            Some((pod, protection)) => Ruling::Wait { wish: wish.clone(), pod: Arc::clone(pod), protection },
            None => go(review, wish.clone(), Terms { budget: wish.cause.budget().filter(|_| !is_overdue), is_overdue }),
        }
    }

    /// A wish without a deadline gets one only from `terminationGracePeriod`, once the node has been closed.
    fn wait_for(&mut self, review: &Review<'_>, wish: &Wish, pod: &Arc<Pod>, protection: Protection) -> Ruling {
        let period = review.claim.grace_period();
        // A move that was begun because time had run out goes on, though its own pods now count as leaving.
        if protection.is_budget() && !review.claim.is(DISRUPTION_REASON) && self.budget_will_recover(pod) {
            return Ruling::Stay(wish.clone(), Obstacle::AwaitsTurn { pod: pod.key.clone(), protection });
        }
        // A service never ends by itself, so closing its node would gain nothing.
        if period.is_none() && wish.cause == Cause::Drift && !protection.is_work() {
            return Ruling::Stay(wish.clone(), Obstacle::Protected { pod: pod.key.clone(), protection });
        }
        // A pod that arrived while the node had given way to another gets the whole period too.
        let arrivals = review.pods.iter().filter(|pod| is_work(pod)).filter_map(|pod| pod.bound_at);
        let closed = review.claim.time(keys::WAITING_SINCE);
        let began = closed.map(|closed| arrivals.fold(closed, Timestamp::max));
        let Some(deadline) = began.zip(period).map(|(began, period)| after(began, period)) else {
            return Ruling::Wait { wish: wish.clone(), pod: Arc::clone(pod), protection };
        };
        let stopping = time_to_stop(review.pods);
        if !self.alarm.has_passed(Some(before(deadline, stopping))) {
            return Ruling::Wait { wish: wish.clone().by(Some(deadline)), pod: Arc::clone(pod), protection };
        }
        let wish = wish.clone().by(Some(after(self.alarm.now, stopping.min(period.unwrap_or(stopping))).max(deadline)));
        let terms = Terms { budget: wish.cause.budget(), is_overdue: true };
        go(review, wish, terms)
    }

    fn budget_will_recover(&self, pod: &Pod) -> bool {
        let is_starting = |other: &Pod| {
            !other.ready && other.is_active() && other.created.is_some_and(|at| elapsed(at, self.alarm.now) < STARTUP)
        };
        self.allowances.shares_a_budget_with_a_leaving_pod(pod)
            || self.snapshot.budgets_of(pod).any(|(_, budget)| {
                let mut neighbours = self.snapshot.pods.in_namespace(&pod.key.namespace);
                !budget.never_allows && neighbours.any(|other| is_starting(other) && budget.selects(other))
            })
    }
}

/// The ruling for a node that nothing holds any longer.
fn go(review: &Review<'_>, wish: Wish, terms: Terms) -> Ruling {
    let is_replaceable = review.claim.is_initialized() && review.pool.is_some_and(|pool| !pool.is_deleting());
    match wish.cause {
        Cause::Fault { is_cured_by_reboot: true } if !terms.is_overdue => Ruling::Reboot(wish),
        // Drift is judged once the node has started, or its own deadline has dealt with it.
        _ if is_replaceable || wish.cause == Cause::Drift => Ruling::Replace(wish, terms),
        _ => Ruling::Remove(wish),
    }
}
