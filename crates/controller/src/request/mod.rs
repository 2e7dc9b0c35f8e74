//! Answers ProvisioningRequests, with all of a job's nodes or none.
//!
//! An attempt is recorded on the request before its NodeClaims are made. From then on, fewer NodeClaims than the record
//! names mean the same whether EC2 ran out, a node never joined or the controller crashed: the rest are released and
//! the next attempt starts. The nodes stay cordoned all the while, so releasing them evicts nothing.
//!
//! `act` carries out the steps that the policy decides on.

mod act;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tenon_model::Snapshot;
use tenon_planner::gang::{Booking, Bookings, in_order_of_arrival};
use tenon_policy::request::{Step, decide};

use crate::{
    Context, Result,
    runtime::{jobs::Jobs, reconciler::Reconciler},
};

/// While a request waits, its deadline is looked at this often.
const RECHECK: Duration = Duration::from_secs(2);

pub(crate) struct Requests;

#[async_trait]
impl Reconciler for Requests {
    fn name(&self) -> &'static str {
        "provisioningrequest"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["ProvisioningRequest", "PodTemplate", "NodeClaim"]
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, now) = (cx.cache.snapshot(), cx.now());
        let bookings = Bookings::of(&snapshot);
        free_leftovers(cx, jobs, &snapshot, &bookings);
        let live = in_order_of_arrival(&snapshot).into_iter().filter_map(|request| bookings.named(&request.booking()));
        let waits = live.map(|booking| advance(cx, jobs, booking, decide(booking, now)));
        Ok(waits.fold(Duration::from_mins(1), Duration::min))
    }
}

/// Returns how soon the request needs another look.
fn advance(cx: &Arc<Context>, jobs: &mut Jobs, booking: &Booking<'_>, step: Step) -> Duration {
    let (cx, request) = (Arc::clone(cx), booking.request.clone());
    let name = request.key.to_string();
    match step {
        Step::Attempt => jobs.start("attempt", &name, act::attempt(cx, request.key)),
        Step::AwaitNodes { initialized } => jobs.start("report", &name, act::report_progress(cx, request, initialized)),
        Step::Confirm => jobs.start("confirm", &name, act::confirm(cx, request.key)),
        Step::GiveUp(cause) => jobs.start("give up", &name, act::give_up(cx, request, cause)),
        Step::Release => {
            for claim in booking.members.iter().filter(|it| !it.is_deleting()).filter_map(|it| it.claim) {
                jobs.start("release", &claim.name, act::release(Arc::clone(&cx), claim.clone()));
            }
        }
        Step::Pause(_) => {}
        Step::Hold(left) => return left,
        Step::EndBooking => jobs.start("end", &name, act::end_booking(cx, request)),
        Step::Expire => jobs.start("expire", &name, act::expire(cx, request)),
    }
    RECHECK
}

/// Releases the nodes of requests that have failed, expired or gone.
fn free_leftovers(cx: &Arc<Context>, jobs: &mut Jobs, snapshot: &Snapshot, bookings: &Bookings<'_>) {
    for claim in snapshot.node_claims.values().filter(|claim| claim.deletion().is_none()) {
        if claim.seats().is_some_and(|(booking, _)| bookings.named(booking).is_none()) {
            jobs.start("release", &claim.name, act::release(Arc::clone(cx), (**claim).clone()));
        }
    }
}
