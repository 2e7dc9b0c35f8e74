//! One look for room for all the gangs that are due, and the purchases that follow.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use kube::ResourceExt;
use tenon_api::{self as api, keys};
use tenon_planner::{
    Opening, Purpose,
    gang::{self, Bookings},
};
use tenon_policy::{
    brake, provision,
    request::{Entry, Step, awaits_proof, decide},
};
use tokio::time::Instant;
use tracing::warn;

use super::record::Holder;
use crate::{Context, Result, claims};

/// Once a look has this many objects to write, the other gangs wait for the next, so that pods get a plan in between.
const MOST_WRITES: usize = 200;

pub(super) struct Outcome {
    /// By booking: those that found no room or must wait, and those whose answer could not be written.
    pub denied: Vec<String>,
    pub took: Duration,
    /// The same cluster may give another answer later, since a pool's brake lifts or a write was refused.
    pub may_pass: bool,
}

#[derive(Default)]
struct Answers {
    granted: Vec<(Holder, Entry, Vec<api::NodeClaim>)>,
    denied: Vec<(Holder, Entry)>,
    /// By booking: those that wait for another gang's nodes to prove their image.
    deferred: Vec<String>,
    is_throttled: bool,
}

pub(super) async fn make(cx: &Arc<Context>, due: BTreeSet<String>) -> Result<Outcome> {
    let planning = cx.planning.lock().await;
    let (started, shared) = (Instant::now(), Arc::clone(cx));
    let Answers { granted, denied, deferred, is_throttled } = cx.clock.compute(move || look(&shared, &due)).await?;
    let mut outcome = Outcome { denied: deferred, took: started.elapsed(), may_pass: is_throttled };
    let mut fail = |holder: &Holder, error: crate::Error| {
        warn!(gang = %holder.id, %error, "an attempt failed and will be made again");
        outcome.denied.push(holder.booking.clone());
        outcome.may_pass = true;
    };
    for (holder, entry, claims) in granted {
        if let Err(error) = buy(cx, &holder, entry, claims).await {
            fail(&holder, error);
        }
    }
    drop(planning);

    let written = join_all(denied.iter().map(|(holder, entry)| holder.write(cx, entry.clone()))).await;
    denied
        .iter()
        .zip(written)
        .filter_map(|((holder, _), it)| Some((holder, it.err()?)))
        .for_each(|(it, error)| fail(it, error));
    outcome.denied.extend(denied.into_iter().map(|(holder, _)| holder.booking));
    Ok(outcome)
}

fn look(cx: &Context, due: &BTreeSet<String>) -> Answers {
    let (snapshot, catalog, now) = (cx.cache.snapshot(), cx.inventory.catalog(), cx.now());
    let (bookings, options) = (Bookings::of(&snapshot), cx.options(&snapshot));
    let waiting =
        bookings.iter().filter(|it| due.contains(&it.gang.booking) && decide(&bookings, it, now) == Step::Attempt);
    let mut answers = Answers { is_throttled: !options.throttles.is_empty(), ..Answers::default() };
    let policy = &cx.settings.policy;
    let mut brakes = brake::all(&snapshot, policy.launch_backoff, now);
    let (mut names, mut unbought, mut writes) = (Vec::new(), BTreeSet::new(), 0);
    for (booking, answer) in gang::answers(&snapshot, &catalog, &options, &bookings, waiting.collect()) {
        let grant = match answer {
            Ok(_) if writes >= MOST_WRITES => break,
            Ok(grant) => grant,
            Err(denial) => {
                answers.denied.push((Holder::of(booking), Entry::denied(booking, &denial)));
                continue;
            }
        };
        let purpose = |(rank, node)| {
            (node, Purpose { rank, opening: Opening::Nominated, ..provision::purpose(&snapshot, &catalog, node, now) })
        };
        let nodes: Vec<_> = grant.plan.nodes.iter().enumerate().map(purpose).collect();
        let claim = |&(node, ref purpose): &(_, _)| provision::claim_for(&snapshot, node, purpose, cx.ids.number());
        let claims: Vec<_> = nodes.iter().filter_map(claim).collect();
        let entry = Entry::granted(booking, &grant, &names);
        names.extend(claims.iter().map(ResourceExt::name_any));

        let counts_on_unbought = entry.attempt.iter().flat_map(|it| it.seats.keys()).any(|it| unbought.contains(it));
        if counts_on_unbought || awaits_proof(booking, &nodes, &mut brakes, policy.unproven_price_limit) {
            unbought.extend(claims.iter().map(ResourceExt::name_any));
            answers.deferred.push(booking.gang.booking.clone());
        } else {
            writes += 1 + claims.len();
            answers.granted.push((Holder::of(booking), entry, claims));
        }
    }
    answers
}

async fn buy(cx: &Context, holder: &Holder, entry: Entry, mut claims: Vec<api::NodeClaim>) -> Result<()> {
    if let Some(attempt) = entry.attempt.as_ref().filter(|_| holder.request.is_none()) {
        let record = serde_json::to_string(attempt)?;
        claims
            .iter_mut()
            .for_each(|claim| drop(claim.annotations_mut().insert(keys::ATTEMPT.to_owned(), record.clone())));
    }
    if holder.write(cx, entry).await? {
        // If one is refused, the next pass finds the attempt short and gives it up.
        claims::create(cx, claims, "provisioned").await.into_iter().collect::<Result<Vec<_>>>()?;
    }
    Ok(())
}
