//! Whole runs drawn from a seed: a cluster, then some hours of work, edits and faults, then peace until it is at rest.
//!
//! `users` does what a cluster's users do, and `troubles` what goes wrong meanwhile. The audit judges all of it.

mod troubles;
mod users;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use self::users::Request;
use crate::{Boot, Driver, Sim, hours, seconds};

const FAMILIES: [&str; 4] = ["c6i", "g4dn", "g5", "m6i"];
/// Most seeds have only these of them on sale, since planning among all their types is a third of the work.
const TYPES: [&str; 12] = [
    "c6i.large",
    "c6i.xlarge",
    "c6i.4xlarge",
    "g4dn.xlarge",
    "g4dn.2xlarge",
    "g4dn.12xlarge",
    "g5.xlarge",
    "g5.4xlarge",
    "g5.12xlarge",
    "m6i.large",
    "m6i.2xlarge",
    "m6i.8xlarge",
];
/// The longest job, the longest grace period and the brake's longest wait all fit in this.
const REST_WITHIN: Duration = hours(16);

/// How one seed went.
pub struct Outcome {
    pub seed: u64,
    pub launches: usize,
    pub simulated: Duration,
    /// Empty if it passed.
    pub failures: Vec<String>,
    pub log: Vec<String>,
    /// The cluster at the end, if it failed.
    pub summary: String,
}

impl Outcome {
    /// The failures, and the last lines of the log that name something in the first of them.
    pub fn report(&self) -> String {
        let words = self.failures.first().into_iter().flat_map(|it| it.split([' ', '"', ',', ';']));
        let names: Vec<_> =
            words.filter(|word| word.contains('-') && word.contains(|c: char| c.is_ascii_digit())).collect();
        let is_named = |line: &&String| line.split([' ', '"', '=', ':', ',']).any(|word| names.contains(&word));
        let about: Vec<_> =
            self.log.iter().filter(is_named).map(|line| &line[..line.floor_char_boundary(220)]).collect();
        let (seed, history) = (self.seed, about[about.len().saturating_sub(20)..].join("\n    "));
        format!(
            "seed {seed}: {}\n    {history}\n  `hack/simulate --seeds {seed} --log` shows all of it",
            self.failures.join("\n  ")
        )
    }
}

struct Run<'a> {
    sim: &'a Sim,
    rng: StdRng,
    driver: Driver,
    boot: Boot,
    /// Whether the controller holds a Lease.
    elects: bool,
    /// Makes names unique.
    made: u32,
    requests: Vec<Request>,
}

pub fn run(seed: u64) -> Outcome {
    let mut rng = StdRng::seed_from_u64(seed);
    let driver = if rng.random_bool(0.25) { Driver::Dra } else { Driver::Plugin };
    let boot = Boot {
        join_after: seconds(rng.random_range(20..200)),
        shutdown: seconds(rng.random_range(5..200)),
        ..Boot::default()
    };
    let elects = rng.random_bool(0.1);
    let on_sale = if rng.random_bool(0.1) { &FAMILIES[..] } else { &TYPES };
    let sim = Sim::with(|setup| {
        (setup.seed, setup.driver, setup.boot, setup.families) = (seed, driver, boot.clone(), on_sale.into());
        // Renewing the Lease is most of the work of a quiet hour, so few seeds do.
        setup.settings.disable_leader_election = !elects;
        setup.has_queue = rng.random_bool(0.8);
        let gates = &mut setup.settings.policy.feature_gates;
        (gates.node_repair, gates.spot_to_spot_consolidation) = (rng.random_bool(0.5), rng.random_bool(0.3));
    });
    let (start, mut run) = (sim.now(), Run { sim: &sim, rng, driver, boot, elects, made: 0, requests: Vec::new() });
    let failures = catch_unwind(AssertUnwindSafe(|| run.play())).unwrap_or_else(|panic| {
        vec![format!("panic: {}", panic.downcast_ref::<String>().map_or("see above", String::as_str))]
    });
    let summary = if failures.is_empty() { String::new() } else { sim.summary() };
    Outcome { seed, launches: sim.launches().len(), simulated: sim.since(start), failures, log: sim.log(), summary }
}

impl Run<'_> {
    fn play(&mut self) -> Vec<String> {
        let sim = self.sim;
        self.set_up();
        let trouble = self.pick(&[0.1, 0.4, 0.6]);
        for _ in 0..self.rng.random_range(8..24) {
            if self.rng.random_bool(trouble) {
                self.make_trouble()
            } else {
                self.act_as_user()
            }
            // Short gaps land the next step in the middle of whatever this one set off.
            let longest = self.pick(&[1, 5, 60, 200, 600]) * 1000;
            let gap = Duration::from_millis(self.rng.random_range(0..longest));
            self.pass(gap);
            if !sim.violations().is_empty() {
                return sim.violations();
            }
        }
        self.make_peace();
        self.pass(hours(1));
        // The brake may hold a pool for a whole hour, so one quiet hour is not proof that a pod is stranded.
        let mut loose_ends = Vec::new();
        for _ in 0..2 {
            loose_ends = match sim.try_to_rest(REST_WITHIN) {
                Ok(()) => sim.loose_ends(),
                Err(change) => return vec![format!("the cluster does not come to rest: {change}")],
            };
            if loose_ends.is_empty() {
                break;
            }
        }
        loose_ends.extend(self.miscount());
        [sim.violations(), loose_ends].concat()
    }

    /// The cost counters add up to the bill for the time that instances ran. Only a Lease tells a new leader for how
    /// long nobody has counted.
    fn miscount(&self) -> Option<String> {
        let counted = self.elects.then(|| self.sim.metric("tenon_cost_dollars_total", &[]))?;
        let bill = self.sim.bill_for_time_run();
        // A counter cannot take back what it counted before an instance was known to have ended.
        let most = bill * 1.01 + self.sim.world().audit.cost_past_end.values().sum::<f64>();
        (!(bill * 0.99..=most).contains(&counted))
            .then(|| format!("the cost counters show ${counted:.3} of a bill of ${bill:.3}"))
    }

    /// Lets time pass, and starts each job whose request is granted meanwhile.
    fn pass(&mut self, time: Duration) {
        let (sim, start) = (self.sim, self.sim.now());
        while sim.run(time.saturating_sub(sim.since(start)), || self.requests.iter().any(|it| it.is_answered(sim))) {
            self.requests.extract_if(.., |request| request.is_answered(sim)).for_each(|request| request.follow_up(sim));
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).expect("a choice").clone()
    }

    fn chance(&mut self, chance: f64) -> bool {
        self.rng.random_bool(chance)
    }

    /// The name of some object of a kind.
    fn any(&mut self, kind: &str) -> Option<String> {
        self.sim.list(kind).choose(&mut self.rng).map(|object| crate::Object::key(&**object))
    }
}
