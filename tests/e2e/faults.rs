//! Launches under a seeded mix of faults. `TENON_FAULT_LAUNCHES` and `TENON_FAULT_SEED` make the long run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use tenon_testbed::aws::{Instance, ZONES};
use tenon_testbed::{Boot, Controller, Driver, Fault, Object, Outcome, TestBed, Value, eventually, json};

use crate::manifests::{claim_pod, pool};
use crate::setup;

const LEASE: Duration = Duration::from_secs(6);
/// The share of all AWS calls that is throttled, fails or loses its reply.
const FAILING_CALLS: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Blow {
    Kill,
    /// The leader dies after EC2 has launched and before it has answered.
    KillInMidLaunch,
    Handover,
    /// The leader is frozen past its Lease, and wakes believing that it leads.
    Freeze,
    /// Also expires the watches that were behind.
    RestartApiServer,
    SellOutZone,
    LoseReplies,
    Throttle,
}

const BLOWS: [Blow; 8] = {
    use Blow::*;
    [Kill, KillInMidLaunch, Handover, Freeze, RestartApiServer, SellOutZone, LoseReplies, Throttle]
};

struct Run {
    bed: TestBed,
    second: Controller,
    random: StdRng,
    pods_made: usize,
    blows: BTreeMap<Blow, usize>,
}

/// It fills a node by its CPU too, since kube-scheduler 1.34.3 can give one GPU to two claims (kubernetes#136269).
fn job(number: usize) -> Value {
    let mut pod = claim_pod(&format!("job-{number}"), "one-gpu");
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("3");
    pod
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[tokio::test]
async fn every_pod_gets_exactly_one_instance_and_none_is_left() {
    let (launches, seed) = (setting("TENON_FAULT_LAUNCHES", 24), setting("TENON_FAULT_SEED", 1) as u64);
    let mut run = Run::start(seed).await;
    let start = Instant::now();
    while run.pods_made < launches {
        run.round((launches - run.pods_made).div_ceil(BLOWS.len()).min(16)).await;
        println!("{} launches checked after {:.0?}", run.pods_made, start.elapsed());
    }

    let account = run.bed.aws.account();
    let refused = account.calls.iter().filter(|call| call.error.is_some()).count();
    println!("seed {seed}: {} pods, {} launches in {:.0?}", run.pods_made, account.instances.len(), start.elapsed());
    println!("{:?}; {refused} of {} AWS calls refused", run.blows, account.calls.len());
}

impl Run {
    async fn start(seed: u64) -> Self {
        let lease = format!("{}s", LEASE.as_secs());
        let setup = setup().driver(Driver::NvidiaDra).leader_election().env("LEADER_ELECTION_LEASE_DURATION", &lease);
        let bed = setup.env("SWEEP_INTERVAL", "2s").env("INSTANCE_VISIBILITY_DELAY", "5s").start().await;
        let mut pool = pool("gpu", &["g4dn", "g5", "g6"]);
        // One GPU a node, so that the right number of launches is the number of pods.
        let size = json!({"key": "karpenter.k8s.aws/instance-size", "operator": "In", "values": ["xlarge"]});
        pool["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap().push(size);
        bed.apply_object(&pool).await;
        bed.wait("nodepool", "gpu", |pool| pool.is("Ready")).await;

        bed.nodes.boot_in_random_order(seed, Duration::from_secs(2), Boot::default());
        bed.aws.account().visibility_lag = Duration::from_secs(2);
        bed.aws.fail_randomly(seed, FAILING_CALLS);
        let (second, random) = (bed.spawn_controller(&[]), StdRng::seed_from_u64(seed));
        Self { bed, second, random, pods_made: 0, blows: BTreeMap::new() }
    }

    /// Deals each blow once, each to a new batch of pods. Then checks, and removes all under one more blow.
    async fn round(&mut self, batch: usize) {
        let mut blows = BLOWS;
        blows.shuffle(&mut self.random);
        for blow in blows {
            self.deal(blow, batch).await;
        }
        let claims = self.settle(batch * blows.len()).await;

        let claimed: BTreeSet<_> = claims.iter().map(|claim| claim.text("/status/providerID").to_owned()).collect();
        let alive: BTreeSet<_> = self.bed.aws.instances().iter().map(Instance::provider_id).collect();
        assert_eq!(claimed.len(), claims.len(), "two NodeClaims share an instance");
        assert_eq!(claimed, alive, "NodeClaims and instances differ");
        assert_eq!(self.bed.aws.launches().len(), self.pods_made, "a launch was doubled");

        self.bed.delete_all("pods", "default").await;
        self.bed.wait_count("resourceclaims", 0).await;
        self.bed.delete_all("nodeclaims", "").await;
        self.deal(Blow::Kill, 0).await;
        self.settle(0).await;
        assert!(self.bed.aws.instances().is_empty(), "an instance outlived its NodeClaim");
    }

    async fn deal(&mut self, blow: Blow, batch: usize) {
        *self.blows.entry(blow).or_default() += 1;
        let moment = Duration::from_millis(self.random.random_range(0..1200));
        // The last zone is never sold out, so that there is always somewhere to go.
        let zone = *ZONES[..2].choose(&mut self.random).unwrap();
        let names = self.pods_made..self.pods_made + batch;
        let pods: Vec<_> = names.map(job).collect();
        self.pods_made += batch;

        let (aws, leader) = (&self.bed.aws, self.leader().await);
        match blow {
            Blow::KillInMidLaunch => aws.fail("CreateFleet", Fault::Stall, 1),
            Blow::LoseReplies => aws.fail("CreateFleet", Fault::LostReply, 4),
            Blow::Throttle => aws.fail("CreateFleet", Fault::Throttle, 4),
            Blow::SellOutZone => aws.sell_out("*", zone),
            _ => {}
        }
        self.bed.apply_all(&pods).await;
        tokio::time::sleep(moment).await;
        match blow {
            Blow::Kill => leader.kill(),
            Blow::KillInMidLaunch => {
                self.until("a launch has stalled", async || !aws.has_faults_waiting()).await;
                self.leader().await.kill();
            }
            Blow::Handover => drop(leader.terminate().await),
            Blow::Freeze => {
                leader.process().pause();
                tokio::time::sleep(LEASE + moment).await;
                leader.process().resume();
            }
            Blow::RestartApiServer => self.bed.restart_api_server().await,
            Blow::SellOutZone | Blow::LoseReplies | Blow::Throttle => {}
        }
    }

    /// Waits until there are `count` pods, all bound, and every NodeClaim is initialized.
    async fn settle(&self, count: usize) -> Vec<Value> {
        self.until(&format!("{count} pods are bound and the NodeClaims are at rest"), async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let pods = self.bed.list("pods").await;
            let bound = pods.iter().filter(|pod| pod.key().starts_with("default/") && pod.node_name().is_some());
            let claims = self.bed.list("nodeclaims").await;
            let at_rest = claims.iter().all(|claim| claim.is("Initialized") && !claim.is_deleting());
            (bound.count() == count && at_rest).then_some(claims)
        })
        .await
    }

    /// Waits, and meanwhile starts replicas that have ended, as their kubelets would.
    async fn until<O: Outcome>(&self, what: &str, mut poll: impl AsyncFnMut() -> O) -> O::Value {
        eventually(what, async || {
            self.bed.controller.revive();
            self.second.revive();
            poll().await
        })
        .await
    }

    async fn leader(&self) -> &Controller {
        self.until("a replica leads", async || {
            for replica in [&self.bed.controller, &self.second] {
                if replica.metric("leader_election_master_status", &[]).await == Some(1.0) {
                    return Some(replica);
                }
            }
            None
        })
        .await
    }
}
