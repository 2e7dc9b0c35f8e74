//! Leader election, on the Lease that Karpenter uses, so that the two never act at once.
//!
//! A Lease is ours to compete for only if its holder is a Tenon. Karpenter blanks the holder when it stops, even for a
//! restart, so a blank holder counts as Karpenter's. Tenon therefore steps down by shortening the Lease, not blanking it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, Client, ResourceExt, api::PostParams};
use parking_lot::Mutex;
use tenon_api::keys;
use tenon_metrics::{Gauge, Metrics};
use tokio::{
    sync::SetOnce,
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::{info, warn};

use crate::{Clock, Error, Ids, Result, Settings};

pub const IDENTITY_PREFIX: &str = "tenon_";
const REMINDER: Duration = Duration::from_mins(5);

static LEADING: Gauge = Gauge::new("leader_election_master_status", "1 while this replica holds the Lease");
static AWAITING_TAKEOVER: Gauge =
    Gauge::new("tenon_awaiting_takeover", "1 while Tenon stays idle because the Lease is Karpenter's");

/// Whether this replica may act. A process that was frozen past its term finds out here, before its next write.
pub struct Leadership {
    /// `None` without an election.
    term_ends: Option<Mutex<Instant>>,
    is_ready_to_count: AtomicBool,
    uncounted_since: SetOnce<Option<Timestamp>>,
}

impl Leadership {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            term_ends: (!settings.disable_leader_election).then(|| Mutex::new(Instant::now())),
            is_ready_to_count: AtomicBool::new(false),
            uncounted_since: SetOnce::new_with(settings.disable_leader_election.then_some(None)),
        }
    }

    pub fn check(&self) -> Result<()> {
        match &self.term_ends {
            Some(end) if *end.lock() <= Instant::now() => Err(Error::NotLeader),
            _ => Ok(()),
        }
    }

    /// Since when no leader has counted costs. The Lease keeps that time for a successor until it is asked for here, and
    /// the answer comes once a renewal has struck it off, so that it is neither lost nor counted twice.
    pub async fn take_uncounted_time(&self) -> Option<Timestamp> {
        self.is_ready_to_count.store(true, Ordering::Relaxed);
        *self.uncounted_since.wait().await
    }

    fn extend(&self, until: Instant) {
        if let Some(end) = &self.term_ends {
            *end.lock() = until;
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Take,
    Wait,
    AwaitTakeover,
}

/// `unchanged_for` is measured on our own clock, since the holder's may differ.
fn judge(lease: &LeaseSpec, unchanged_for: Duration, identity: &str, take_over: bool) -> Verdict {
    let holder = lease.holder_identity.as_deref().unwrap_or_default();
    let duration = Duration::from_secs(lease.lease_duration_seconds.unwrap_or(15).try_into().unwrap_or(0));
    if !holder.starts_with(IDENTITY_PREFIX) && !take_over {
        Verdict::AwaitTakeover
    } else if holder.is_empty() || holder == identity || unchanged_for >= duration {
        Verdict::Take
    } else {
        Verdict::Wait
    }
}

/// The holder's last renewal, unless it was a Tenon that ended before it had counted the time that it inherited.
fn uncounted_since(lease: &Lease) -> Option<Timestamp> {
    let spec = lease.spec.as_ref()?;
    let is_tenons = spec.holder_identity.as_ref().is_some_and(|holder| holder.starts_with(IDENTITY_PREFIX));
    let inherited = lease.annotations().get(keys::UNCOUNTED_SINCE).filter(|_| is_tenons);
    inherited.and_then(|since| since.parse().ok()).or(spec.renew_time.as_ref().map(|time| time.0))
}

pub(crate) struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
    take_over: bool,
    leadership: Arc<Leadership>,
    metrics: Arc<Metrics>,
    clock: Clock,
    /// The Lease as last read, and since when it has looked like that.
    seen: Option<(LeaseSpec, Instant)>,
    /// As the Lease showed when this replica last tried to take it from another.
    uncounted_since: Option<Timestamp>,
}

impl Election {
    pub(crate) fn new(
        client: Client,
        settings: &Settings,
        leadership: Arc<Leadership>,
        metrics: Arc<Metrics>,
        clock: Clock,
        ids: &Ids,
    ) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        Self {
            leases: Api::namespaced(client, settings.lease_namespace()),
            name: settings.leader_election_name.clone(),
            identity: format!("{IDENTITY_PREFIX}{host}_{}", ids.token()),
            duration: settings.leader_election_lease_duration.max(Duration::from_secs(2)),
            take_over: settings.take_over,
            leadership,
            metrics,
            clock,
            seen: None,
            uncounted_since: None,
        }
    }

    /// Returns once this replica leads. `standing_by` is called whenever the Lease is seen to be another's.
    pub(crate) async fn win(&mut self, standing_by: impl Fn()) {
        self.metrics.set(&LEADING, &[("name", &self.name)], 0.0);
        let mut said: Option<(Verdict, Instant)> = None;
        loop {
            match timeout(self.term(), self.attempt()).await {
                Ok(Ok(Verdict::Take)) => break,
                Ok(Ok(verdict)) => {
                    standing_by();
                    if said.as_ref().is_none_or(|(last, at)| *last != verdict || at.elapsed() > REMINDER) {
                        self.say(&verdict);
                        said = Some((verdict, Instant::now()));
                    }
                }
                Ok(Err(error)) => warn!(%error, "cannot take part in the election"),
                Err(_) => warn!(lease = self.name, "the API server did not answer for the Lease"),
            }
            sleep(self.retry_period()).await;
        }
        self.metrics.set(&AWAITING_TAKEOVER, &[], 0.0);
        self.metrics.set(&LEADING, &[("name", &self.name)], 1.0);
        info!(lease = self.name, identity = self.identity, "became the leader");
    }

    /// Renews the Lease, and returns when it is lost.
    pub(crate) async fn hold(&mut self) -> Error {
        while let Some(term_ends) = self.leadership.term_ends.as_ref().map(|end| *end.lock()) {
            let renewal = async {
                sleep(self.retry_period()).await;
                // One request into a dead connection must leave time for another.
                timeout(self.term() / 2, self.attempt()).await
            };
            match timeout_at(term_ends, renewal).await {
                Ok(Ok(Ok(Verdict::Take))) => {}
                Ok(Ok(Err(error))) => warn!(%error, "cannot renew the Lease"),
                Ok(Err(_)) => warn!(lease = self.name, "the API server did not answer for the Lease"),
                Ok(Ok(Ok(_))) | Err(_) => break,
            }
        }
        self.leadership.extend(Instant::now());
        Error::NotLeader
    }

    /// Lets another replica take over within seconds. All loops must have stopped.
    pub(crate) async fn step_down(&self) {
        self.leadership.extend(Instant::now());
        let shorten = async {
            let mut lease = self.leases.get(&self.name).await?;
            if let Some(spec) = lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
            {
                spec.lease_duration_seconds = Some(1);
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(Duration::from_secs(3), shorten).await, Ok(Ok(()))) {
            warn!(lease = self.name, "cannot release the Lease; it will expire");
        }
    }

    /// Takes or renews the Lease if the rules allow it.
    async fn attempt(&mut self) -> Result<Verdict> {
        let started = Instant::now();
        let name = self.name.clone();
        let failed = |verb, cause| Error::kubernetes(verb, format_args!("Lease {name}"), cause);
        let is_ready_to_count = self.leadership.is_ready_to_count.load(Ordering::Relaxed);
        let written = match self.leases.get_opt(&name).await.map_err(|cause| failed("get", cause))? {
            None => {
                let metadata = ObjectMeta { name: Some(name.clone()), ..Default::default() };
                let lease = Lease { metadata, spec: Some(self.claimed(LeaseSpec::default())) };
                self.leases.create(&PostParams::default(), &lease).await
            }
            Some(mut lease) => {
                let spec = lease.spec.clone().unwrap_or_default();
                let since = self.seen.take().filter(|(seen, _)| *seen == spec).map_or_else(Instant::now, |(_, at)| at);
                self.seen = Some((spec.clone(), since));
                let verdict = judge(&spec, started.duration_since(since), &self.identity, self.take_over);
                if verdict != Verdict::Take {
                    return Ok(verdict);
                }
                if spec.holder_identity.as_ref() != Some(&self.identity) {
                    self.uncounted_since = uncounted_since(&lease);
                }
                match self.uncounted_since.filter(|_| !is_ready_to_count) {
                    Some(since) => lease.annotations_mut().insert(keys::UNCOUNTED_SINCE.to_owned(), since.to_string()),
                    None => lease.annotations_mut().remove(keys::UNCOUNTED_SINCE),
                };
                lease.spec = Some(self.claimed(spec));
                self.leases.replace(&name, &PostParams::default(), &lease).await
            }
        };
        written.map_err(|cause| failed("write", cause))?;
        self.leadership.extend(started + self.term());
        if is_ready_to_count {
            // Only the first is kept.
            let _ = self.leadership.uncounted_since.set(self.uncounted_since);
        }
        Ok(Verdict::Take)
    }

    fn claimed(&self, mut lease: LeaseSpec) -> LeaseSpec {
        let now = MicroTime(self.clock.now());
        if lease.holder_identity.as_ref() != Some(&self.identity) {
            lease.holder_identity = Some(self.identity.clone());
            lease.acquire_time = Some(now.clone());
            lease.lease_transitions = Some(lease.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        lease.renew_time = Some(now);
        lease.lease_duration_seconds = Some(self.duration.as_secs().try_into().unwrap_or(i32::MAX));
        lease
    }

    fn say(&self, verdict: &Verdict) {
        let holder = self.seen.as_ref().and_then(|(lease, _)| lease.holder_identity.as_deref()).unwrap_or_default();
        let awaiting_takeover = *verdict == Verdict::AwaitTakeover;
        self.metrics.set(&AWAITING_TAKEOVER, &[], f64::from(awaiting_takeover));
        if awaiting_takeover {
            warn!(
                lease = self.name,
                holder,
                "the Lease is Karpenter's, so Tenon does nothing: to take over, set settings.takeOver=true \
                 (TAKE_OVER) and scale Karpenter to zero"
            );
        } else {
            info!(lease = self.name, holder, "standing by while another holds the Lease");
        }
    }

    /// A leader stops a third of the Lease before anyone else may start.
    fn term(&self) -> Duration {
        self.duration * 2 / 3
    }

    fn retry_period(&self) -> Duration {
        (self.duration / 7).min(Duration::from_secs(2))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;
    use crate::testing::api_server;

    #[tokio::test]
    async fn one_request_that_hangs_does_not_cost_the_lease() {
        static REQUESTS: AtomicUsize = AtomicUsize::new(0);
        let client = api_server(|| async {
            // The first renewal's read.
            if REQUESTS.fetch_add(1, Ordering::Relaxed) == 2 {
                std::future::pending::<()>().await;
            }
            r#"{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "l"}}"#
        });
        let settings = Settings {
            take_over: true,
            leader_election_lease_duration: Duration::from_secs(24),
            ..Settings::default()
        };
        let leadership = Arc::new(Leadership::new(&settings));
        let mut election = Election::new(
            client.await,
            &settings,
            Arc::clone(&leadership),
            Arc::default(),
            Clock::system(),
            &Ids::seeded(0),
        );
        election.win(|| ()).await;
        assert!(timeout(election.term() + Duration::from_secs(1), election.hold()).await.is_err());
        assert!(leadership.check().is_ok());
    }

    #[test]
    fn a_lease_is_taken_only_when_it_is_free_and_ours_to_take() {
        use Verdict::{AwaitTakeover, Take, Wait};
        for (case, holder, unchanged_seconds, take_over, expected) in [
            ("our own", "tenon_me", 0, false, Take),
            ("a live replica's", "tenon_other", 14, false, Wait),
            ("a dead replica's", "tenon_other", 15, false, Take),
            ("Karpenter crashed", "karpenter-5d_1", 600, false, AwaitTakeover),
            ("Karpenter restarts", "", 600, false, AwaitTakeover),
            ("told to take over, but Karpenter runs", "karpenter-5d_1", 2, true, Wait),
            ("told to take over, and Karpenter crashed", "karpenter-5d_1", 15, true, Take),
            ("told to take over, and Karpenter left", "", 0, true, Take),
        ] {
            let lease = LeaseSpec {
                holder_identity: Some(holder.into()),
                lease_duration_seconds: Some(15),
                ..Default::default()
            };
            assert_eq!(
                judge(&lease, Duration::from_secs(unchanged_seconds), "tenon_me", take_over),
                expected,
                "{case}"
            );
        }
    }
}
