//! One plan for everything: static pools, gangs, ordinary pods and buffers, in that order.

use std::{collections::BTreeMap, sync::Arc};

use tenon_api::provisioning_request::PROVISIONED;
use tenon_catalog::Catalog;
use tenon_model::{GangId, ObjectKey, Pod, Snapshot};

use super::{
    Booking, Bookings, Denial, Grant, Headroom, buffer::Buffers, chain::Chain, fixed, keys_of, members, quota::Quotas,
    room,
};
use crate::{Blocker, Options, Plan, Unplaced, Warning};

/// A plan, and what it means for each gang and buffer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    pub plan: Plan,
    /// Only from [`super::preview`].
    pub requests: BTreeMap<ObjectKey, Result<Grant, Denial>>,
    /// The gangs that are not requests, and whose minimum lacks nodes.
    pub gangs: BTreeMap<GangId, Verdict>,
    pub buffers: BTreeMap<ObjectKey, Headroom>,
}

/// Where a gang stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// Whether it has its room, or can get it.
    pub fits: bool,
    pub reason: &'static str,
    pub message: String,
}

/// Whether a plan includes the nodes of the gangs that still wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiting {
    Launched,
    LeftOut,
}

pub(super) fn outlook(snapshot: &Snapshot, catalog: &Catalog, options: &Options, waiting: Waiting) -> Outlook {
    let bookings = Bookings::of(snapshot);
    let is_plain = bookings.all().is_empty()
        && snapshot.capacity_buffers.is_empty()
        && snapshot.node_pools.values().all(|pool| !pool.is_static());
    if is_plain {
        return Outlook { plan: crate::plan(snapshot, catalog, options), ..Outlook::default() };
    }
    let mut chain = Chain::new(snapshot, catalog, options, &bookings);
    let mut quotas = Quotas::new(&snapshot.gangs.volcano_queues, &bookings);
    fixed::fill(&mut chain);
    let mut others = members::seat(&mut chain, &bookings);
    others.extend(members::ordinary(&mut chain, &bookings, &mut quotas));

    let gangs = bookings.all().iter().filter(|booking| !members::is_disregarded(booking, options));
    let matters = |booking: &Booking<'_>| waiting == Waiting::Launched || bears_on_pods(booking, &others);
    let (asking, rest): (Vec<_>, Vec<_>) =
        gangs.partition(|booking| asks_for_room(booking, options) && matters(booking));
    let answers = room::find(&chain, &mut quotas, asking, &others);
    let mut draft = Draft { chain, quotas, others, probes: Vec::new(), outlook: Outlook::default() };
    for (booking, answer) in answers {
        match waiting {
            Waiting::Launched => draft.launch(booking, answer),
            Waiting::LeftOut => draft.leave_out(booking, answer),
        }
    }
    rest.into_iter().for_each(|booking| draft.account_for(booking));
    draft.finish(Buffers::of(snapshot, options))
}

fn asks_for_room(booking: &Booking<'_>, options: &Options) -> bool {
    let is_tried = booking.is_turned_down() || !options.only_unschedulable;
    booking.is_live() && is_tried && !booking.attempt.stands && booking.provisioned().is_none()
}

/// A request that was denied has said so itself, and may wait for days. A plan for pods looks at it again only if it may
/// have the better right to what the limits leave.
fn bears_on_pods(Booking { gang, .. }: &Booking<'_>, pods: &[Arc<Pod>]) -> bool {
    let last = gang.request.and_then(|request| request.object.condition(PROVISIONED));
    let mut shapes = gang.sets.iter().filter_map(|set| Some(&set.template.as_ref()?.shape));
    let has_priority = shapes.any(|shape| shape.priority_class.is_some() || shape.priority.is_some_and(|it| it > 0));
    last.is_none_or(|condition| condition.reason != Denial::NO_ROOM)
        || pods.iter().any(|pod| has_priority || pod.shape.priority.is_some_and(i32::is_negative))
}

struct Draft<'a> {
    chain: Chain<'a>,
    quotas: Quotas<'a>,
    /// The pods for the last plan of the chain.
    others: Vec<Arc<Pod>>,
    /// Stand-ins that get a gang its probe node.
    probes: Vec<Arc<Pod>>,
    outlook: Outlook,
}

impl Draft<'_> {
    fn launch(&mut self, booking: &Booking<'_>, answer: Result<Grant, Denial>) {
        let verdict = verdict(booking, &answer);
        match &answer {
            Ok(grant) => {
                self.chain.commit(grant.plan.clone(), &grant.pods, booking.gang.request.is_none());
                self.others.extend(members::extras(&mut self.chain, booking, &mut self.quotas, grant.zone.as_deref()));
            }
            Err(_) => {
                let refusal = members::refusal(booking, verdict.reason, &verdict.message);
                let pods: Vec<_> = room::lacking_pods(booking).into_iter().map(|(_, pod)| pod).collect();
                let unplaced = pods.iter().map(|pod| Unplaced { pod: pod.key.clone(), refusal: Arc::clone(&refusal) });
                self.chain.plan.unplaced.extend(unplaced);
                if booking.gang.request.is_none() {
                    members::hold_back(&mut self.chain, booking, &refusal, &pods);
                }
            }
        }
        match booking.gang.request {
            Some(request) => drop(self.outlook.requests.insert(request.key.clone(), answer)),
            None => drop(self.outlook.gangs.insert(booking.gang.id.clone(), verdict)),
        }
    }

    /// The controller launches a gang's nodes in an attempt of its own. Until then they only keep their part of the limits.
    fn leave_out(&mut self, booking: &Booking<'_>, answer: Result<Grant, Denial>) {
        let verdict = verdict(booking, &answer);
        let mut placed = Vec::new();
        match answer {
            Ok(grant) if booking.gang.request.is_none() && grant.plan.nodes.is_empty() && !grant.shares_new_nodes() => {
                self.chain.commit(grant.plan, &grant.pods, false);
                placed = grant.pods;
            }
            Ok(grant) if grant.outranks_pods => self.chain.set_aside(&grant.plan.nodes),
            Err(Denial::AwaitingProbe { stand_ins, .. }) => self.probes.extend(stand_ins),
            Ok(_) | Err(_) => {}
        }
        match booking.gang.request {
            Some(_) => self.account_for(booking),
            None => self.hold_back(booking, verdict, &placed),
        }
    }

    /// For a gang that this plan has not looked for room for.
    fn account_for(&mut self, booking: &Booking<'_>) {
        if let Some(request) = booking.gang.request {
            let state = match request.class {
                None => "is of a class that Tenon does not serve",
                Some(_) if request.is_provisioned() => return,
                Some(_) if request.is_waiting() => "is not provisioned yet",
                Some(_) => "has failed",
            };
            let refusal = Blocker::Request(format!("its ProvisioningRequest {} {state}", request.key));
            return members::hold_back(&mut self.chain, booking, &Arc::new(refusal.into()), &[]);
        }
        let has_waiting_pods = booking.gang.pods().any(|pod| pod.is_pending());
        let Booking { gang, attempt, .. } = booking;
        if let Some(obstacle) = gang.obstacle.as_ref().filter(|_| has_waiting_pods || gang.awaits_room) {
            self.hold_back(booking, verdict(booking, &Err(Denial::Held(obstacle.clone()))), &[]);
        } else if booking.stands() && booking.provisioned().is_some() {
            let message = format!("its room is ready, on {}", attempt.summary);
            self.outlook
                .gangs
                .insert(gang.id.clone(), Verdict { fits: true, reason: "CapacityIsProvisioned", message });
        } else if booking.stands() {
            let verdict = Verdict { fits: true, reason: "NodesStarting", message: booking.progress() };
            self.hold_back(booking, verdict, &booking.minimum.pods().cloned().collect::<Vec<_>>());
        } else if booking.is_live() {
            let message = "its scheduler has not turned down any of its pods yet, and Tenon acts only then".to_owned();
            self.outlook.gangs.insert(gang.id.clone(), Verdict { fits: false, reason: "GangNotTried", message });
        }
    }

    fn hold_back(&mut self, booking: &Booking<'_>, verdict: Verdict, except: &[Arc<Pod>]) {
        let refusal = members::refusal(booking, verdict.reason, &verdict.message);
        members::hold_back(&mut self.chain, booking, &refusal, except);
        // With no pod to carry the reason, the object itself must.
        if !verdict.fits && booking.gang.awaits_room {
            let (object, message) = (booking.gang.id.object(), verdict.message.clone());
            self.chain.plan.warnings.push(Warning { object, reason: verdict.reason, message });
        }
        self.outlook.gangs.insert(booking.gang.id.clone(), verdict);
    }

    fn finish(self, buffers: Buffers) -> Outlook {
        let Self { chain, mut others, probes, mut outlook, .. } = self;
        others.extend(probes.iter().cloned().chain(buffers.pods()));
        let (snapshot, last) = (chain.snapshot, chain.try_out(&others, |_, _| {}));
        outlook.plan = chain.finish(last, &others);
        let probes = keys_of(&probes);
        outlook.plan.unplaced.retain(|unplaced| !probes.contains(&unplaced.pod));
        outlook.buffers = buffers.account(snapshot, &mut outlook.plan);
        outlook
    }
}

fn verdict(booking: &Booking<'_>, answer: &Result<Grant, Denial>) -> Verdict {
    let (reason, message) = match answer {
        Ok(grant) => ("LaunchPending", format!("fits on {}", grant.summary())),
        Err(denial @ Denial::NoRoom { refusal, .. }) => (refusal.reason(), denial.to_string()),
        Err(denial) => (denial.reason(), denial.to_string()),
    };
    Verdict { fits: answer.is_ok(), reason, message: booking.with_setback(message) }
}

impl Booking<'_> {
    /// How far its attempt has come.
    pub fn progress(&self) -> String {
        self.attempt.describe(self.claims().filter(|claim| claim.is_initialized()).count())
    }

    /// Adds what became of its last attempt.
    pub fn with_setback(&self, message: impl std::fmt::Display) -> String {
        let earlier = self.attempt.setback.as_ref().map(|(words, _)| format!("; before that, {words}"));
        format!("{message}{}", earlier.unwrap_or_default())
    }
}
