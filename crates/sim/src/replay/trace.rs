//! Traces of jobs: their CSV format, and a generator.

use std::{io, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde::{Deserialize, Serialize};

/// One row of a trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// When it arrives.
    pub start_s: u64,
    /// How long it runs, once it has a node.
    pub duration_s: u64,
    pub gpus: u32,
    pub cpu_m: u32,
    pub memory_mib: u32,
    /// The values of `karpenter.k8s.aws/instance-gpu-name` that it accepts, separated by `|`. Empty for any.
    pub gpu_models: String,
}

impl Job {
    pub(super) fn models(&self) -> Vec<&str> {
        self.gpu_models.split('|').filter(|model| !model.is_empty()).collect()
    }
}

/// In the order of arrival.
pub fn read(source: impl io::Read) -> csv::Result<Vec<Job>> {
    let mut jobs: Vec<Job> = csv::Reader::from_reader(source).into_deserialize().collect::<Result<_, _>>()?;
    jobs.sort_by_key(|job| job.start_s);
    Ok(jobs)
}

pub fn write(jobs: &[Job], sink: impl io::Write) -> csv::Result<()> {
    let mut writer = csv::Writer::from_writer(sink);
    jobs.iter().try_for_each(|job| writer.serialize(job))?;
    Ok(writer.flush()?)
}

/// The jobs that arrive within `length` after `from`, which becomes the start.
pub fn stretch(jobs: &[Job], from: Duration, length: Duration) -> Vec<Job> {
    let within =
        jobs.iter().filter(|job| (from..from.saturating_add(length)).contains(&Duration::from_secs(job.start_s)));
    within.map(|job| Job { start_s: job.start_s - from.as_secs(), ..job.clone() }).collect()
}

/// How common each size of job is, with its GPUs, CPUs and GiB.
const SIZES: [(u32, [u32; 3]); 10] = [
    (220, [1, 3, 6]),
    (130, [1, 4, 20]),
    (90, [1, 8, 30]),
    (310, [1, 12, 48]),
    (90, [1, 18, 64]),
    (90, [0, 12, 56]),
    (60, [0, 32, 48]),
    (2, [2, 16, 64]),
    (1, [4, 32, 128]),
    (7, [8, 88, 320]),
];
const MODELS: [(u32, &str); 6] = [(66, ""), (19, "t4"), (5, "a10g"), (4, "l4"), (5, "a10g|l4|l40s"), (1, "a100")];
/// On average over a day, between the first jobs of two bursts.
const MEAN_GAP_S: f64 = 480.0;
/// The chance that a job is followed at once by one like it, and the mean time between the two.
const BURST: (f64, f64) = (0.22, 15.0);
/// Run times are log-normal, with this median and this deviation of the logarithm.
const RUN_TIME: (f64, f64) = (600.0, 1.9);

/// A trace with the traits of a shared GPU cluster: mostly short one-GPU jobs, a few that are large or last for days,
/// bursts of like jobs, and busy afternoons. One seed gives one trace.
pub fn generate(seed: u64, length: Duration) -> Vec<Job> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let exponential = |rng: &mut StdRng| -(1.0 - rng.random::<f64>()).ln();
    let (mut jobs, mut clock) = (Vec::new(), 0.0_f64);
    while clock < length.as_secs_f64() {
        let [gpus, cpus, gib] = SIZES.choose_weighted(rng, |size| size.0).expect("weights").1;
        let models = if gpus == 1 { MODELS.choose_weighted(rng, |model| model.0).expect("weights").1 } else { "" };
        loop {
            let normal = (2.0 * exponential(rng)).sqrt() * (std::f64::consts::TAU * rng.random::<f64>()).cos();
            let (start_s, duration_s) = (clock as u64, (RUN_TIME.0 * (RUN_TIME.1 * normal).exp()).ceil() as u64);
            jobs.push(Job {
                start_s,
                duration_s,
                gpus,
                cpu_m: cpus * 1000,
                memory_mib: gib * 1024,
                gpu_models: models.to_owned(),
            });
            if !rng.random_bool(BURST.0) {
                break;
            }
            clock += BURST.1 * exponential(rng);
        }
        let busyness = 1.0 - 0.5 * (std::f64::consts::TAU * (clock / 3600.0 - 3.0) / 24.0).cos();
        clock += MEAN_GAP_S * exponential(rng) / busyness;
    }
    stretch(&jobs, Duration::ZERO, length)
}
