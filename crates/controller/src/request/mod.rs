//! Gives gangs all their nodes or none, whether a ProvisioningRequest or a scheduler's group asks.
//!
//! An attempt is on record before any of its NodeClaims exists without it: on the request, or for a group on each of
//! those NodeClaims. From then on, fewer NodeClaims than the record names mean the same whether EC2 ran out, a node never
//! joined or the controller crashed: the rest are released and the next attempt starts. The nodes stay cordoned all the
//! while, so releasing them evicts nothing.
//!
//! The policy decides on each step. `attempts` looks for room and buys it, and `record` writes the outcomes.

mod attempts;
mod record;

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::FutureExt;
use kube::ResourceExt;
use tenon_api::keys;
use tenon_model::{Closure, NodeClaim, Snapshot};
use tenon_planner::gang::{self, Booking, Bookings};
use tenon_policy::{
    removal::Wish,
    request::{Entry, Retries, Step, decide},
};
use tokio::sync::Notify;

use self::record::Holder;
use crate::{
    Context, Result,
    cache::{CATALOG, GANGS, ROOM_FREED, UNSCHEDULABLE_POD},
    removal,
    runtime::{jobs::Jobs, reconciler::Reconciler},
};

const SOON: Duration = Duration::from_millis(250);
/// While a gang waits, its deadline, its pods and the news are looked at this often.
const RECHECK: Duration = Duration::from_secs(2);

/// The changes after which a gang that found no room might.
const COULD_HELP: &[&str] = &[
    CATALOG,
    GANGS,
    ROOM_FREED,
    "ClusterPolicy",
    "ConfigMap",
    "DaemonSet",
    "DeviceClass",
    "DeviceProfile",
    "DeviceTaintRule",
    "EC2NodeClass",
    "FleetLimit",
    "Node",
    "NodeClaim",
    "NodeOverlay",
    "NodePool",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "PodTemplate",
    "ResourceClaim",
    "ResourceClaimTemplate",
    "ResourceSlice",
    "StorageClass",
];

pub(crate) struct Requests {
    changes: Arc<Notify>,
    retries: Retries,
}

impl Requests {
    pub(crate) fn new(cx: &Context) -> Self {
        Self { changes: cx.cache.subscribe(COULD_HELP), retries: Retries::default() }
    }
}

#[async_trait]
impl Reconciler for Requests {
    fn name(&self) -> &'static str {
        "provisioningrequest"
    }

    fn is_urgent(&self) -> bool {
        true
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["ProvisioningRequest", "PodTemplate", "NodeClaim", GANGS, UNSCHEDULABLE_POD]
    }

    fn pause(&self) -> Duration {
        SOON
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        if self.changes.notified().now_or_never().is_some() {
            self.retries.note_change();
        }
        let (due, wait) = {
            let (snapshot, now) = (cx.cache.snapshot(), cx.now());
            let bookings = Bookings::of(&snapshot);
            free_leftovers(cx, jobs, &snapshot, &bookings);
            forget_attempts(cx, &snapshot, &bookings);
            let (mut waiting, mut wait) = (Vec::new(), Duration::from_mins(1));
            for booking in bookings.iter() {
                let step = decide(&bookings, booking, now);
                waiting.extend((step == Step::Attempt).then(|| (booking.gang.booking.as_str(), booking.lacking())));
                wait = wait.min(advance(cx, jobs, booking, step));
            }
            let standing = bookings.iter().filter(|booking| booking.stands());
            self.retries.note_standing(standing.map(|booking| booking.gang.booking.clone()).collect());
            let (due, next) = self.retries.due(&waiting, cx.settings.batch_idle_duration.min(RECHECK), now);
            (due, next.map_or(wait, |next| next.min(wait)))
        };
        if due.is_empty() {
            return Ok(wait);
        }
        // Not a job: no pass may count an attempt's NodeClaims while they are being made.
        let outcome = attempts::make(cx, due).await?;
        self.retries.note_denied(&outcome.denied, outcome.took, cx.now());
        if outcome.may_pass {
            self.retries.note_change();
        }
        Ok(SOON)
    }
}

/// Takes any step but an attempt, and returns how soon the gang needs another look.
fn advance(cx: &Arc<Context>, jobs: &mut Jobs, booking: &Booking<'_>, step: Step) -> Duration {
    let (name, now) = (&booking.gang.booking, cx.now());
    let (label, entry, rest) = match step {
        Step::AwaitNodes if booking.gang.request.is_some() => {
            ("report", Entry::progress(booking), Duration::from_secs(1))
        }
        Step::GiveUp(cause) => ("give up", Entry::given_up(booking, &cause, now), SOON),
        Step::EndBooking => ("end", Entry::booking_ended(booking, now), SOON),
        Step::Expire => ("expire", Entry::expired(booking), SOON),
        Step::Confirm => {
            jobs.start("confirm", name, confirm(Arc::clone(cx), name.clone()));
            return RECHECK;
        }
        Step::Hold(left) if booking.gang.request.is_some() => return left,
        Step::Attempt | Step::AwaitNodes | Step::Hold(_) | Step::Release | Step::Pause(_) | Step::AwaitScheduler => {
            return RECHECK;
        }
    };
    let shown = booking.gang.request.and_then(|request| request.object.condition(&entry.condition.type_));
    if entry.attempt.is_some() || shown.is_none_or(|shown| shown.message != entry.condition.message) {
        let (cx, holder) = (Arc::clone(cx), Holder::of(booking));
        jobs.start(label, name, async move { holder.write(&cx, entry).await.map(|_| rest) });
    }
    RECHECK
}

async fn confirm(cx: Arc<Context>, name: String) -> Result<Duration> {
    // Two requests that share a node must not both choose its label.
    let _planning = cx.planning.lock().await;
    let shared = Arc::clone(&cx);
    let check = move || {
        let (snapshot, now) = (shared.cache.snapshot(), shared.now());
        let bookings = Bookings::of(&snapshot);
        let booking = bookings.named(&name).filter(|booking| decide(&bookings, booking, now) == Step::Confirm)?;
        let (catalog, options) = (shared.inventory.catalog(), shared.options(&snapshot));
        let entry = match gang::still_fits(&snapshot, &catalog, &options, &bookings, booking) {
            true => Entry::provisioned(&snapshot, booking, now),
            false => Entry::given_up(booking, "other pods took the room that it had found on existing nodes", now),
        };
        Some((Holder::of(booking), entry))
    };
    if let Some((holder, entry)) = cx.clock.compute(check).await? {
        holder.write(&cx, entry).await?;
    }
    Ok(SOON)
}

/// Releases the nodes of attempts that were given up, and of gangs that have failed, gone or got all their pods bound.
fn free_leftovers(cx: &Arc<Context>, jobs: &mut Jobs, snapshot: &Snapshot, bookings: &Bookings<'_>) {
    for claim in snapshot.node_claims.values().filter(|claim| claim.deletion().is_none() && claim.seats().is_some()) {
        if !bookings.of_claim(claim).is_some_and(Booking::stands) {
            let node = claim.node_name().and_then(|name| snapshot.nodes.get(name));
            let is_wanted = node.is_some_and(|node| !node.is_closed_for(Closure::Turn)) || bookings.is_borrowed(claim);
            jobs.start("release", &claim.name, release(Arc::clone(cx), Arc::clone(claim), is_wanted));
        }
    }
}

/// Deletes a node that no pod can have reached and no other gang counts on. Any other becomes an ordinary node, for
/// consolidation to judge.
async fn release(cx: Arc<Context>, claim: Arc<NodeClaim>, is_wanted: bool) -> Result<Duration> {
    if is_wanted || !removal::wish(&cx, &claim, Wish::unused("booking_released")).await? {
        let is_of_booking = |key: &str| [keys::SEATS, keys::ATTEMPT].contains(&key);
        cx.api.edit_claim(&claim, |claim| claim.annotations_mut().retain(|key, _| !is_of_booking(key))).await?;
    }
    Ok(SOON)
}

/// A gang that has reached its minimum starts afresh if it loses a node.
fn forget_attempts(cx: &Context, snapshot: &Snapshot, bookings: &Bookings<'_>) {
    let lacking = bookings.all().iter().filter(|booking| booking.lacking() > 0);
    let kept: HashSet<_> = lacking.map(|booking| &booking.gang.booking).collect();
    if snapshot.gangs.attempts.keys().any(|name| !kept.contains(name)) {
        cx.cache.amend(GANGS, |snapshot| snapshot.gangs.attempts.retain(|name, _| kept.contains(name)));
    }
}
