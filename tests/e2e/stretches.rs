//! Stretches of a trace on the real control plane, at 60 times the speed.
//!
//! `STRETCH_TRACE` names a file in place of the generated trace, and `STRETCH_FROM` the hour at which to start.

use std::{
    collections::BTreeMap,
    fs::File,
    time::{Duration, Instant},
};

use tenon_sim::{
    hours,
    manifests::annotated,
    minutes,
    replay::{
        self, Style,
        trace::{self, Job},
    },
    seconds,
};
use tenon_testbed::{Boot, Driver, Object};

use crate::{
    bare_setup,
    scenarios::{SETTLE_TIME, disruption},
};

const SPEED: u64 = 60;
const BOOT: Duration = seconds(replay::BOOT.as_secs() / SPEED);
const IDLE: &str = "5s";

/// The jobs that arrive in so many hours, each cut off at their end.
fn stretch(length: u64) -> Vec<Job> {
    let from = hours(std::env::var("STRETCH_FROM").map_or(13, |hour| hour.parse().unwrap()));
    let all = match std::env::var_os("STRETCH_TRACE") {
        Some(file) => trace::read(File::open(file).unwrap()).unwrap(),
        None => trace::generate(1, from + hours(length)),
    };
    let cut = |job: Job| Job { duration_s: job.duration_s.min(hours(length).as_secs() - job.start_s), ..job };
    trace::stretch(&all, from, hours(length)).into_iter().map(cut).collect()
}

fn sped_up(jobs: &[Job]) -> Vec<Job> {
    let faster =
        |job: &Job| Job { start_s: job.start_s / SPEED, duration_s: job.duration_s.div_ceil(SPEED), ..job.clone() };
    jobs.iter().map(faster).collect()
}

/// Both sides play at the same speed, so the controller's fixed delays weigh the same on each.
#[tokio::test]
#[ignore = "takes minutes, and a busy machine adds to the real bill"]
async fn the_bill_of_a_short_stretch_agrees_within_a_tenth() {
    let jobs = sped_up(&stretch(3));
    let simulate = || {
        let sim = replay::cluster(|setup| {
            (setup.boot.join_after, setup.boot.shutdown) = (BOOT, Duration::ZERO);
            setup.settings.policy.consolidation_settle_time = SETTLE_TIME;
        });
        ["cpu", "gpu"].into_iter().for_each(|pool| sim.patch("NodePool", pool, disruption(IDLE)));
        let report = replay::play(&sim, &jobs, Style::Jobs);
        // EC2's minimum of a minute would stand for an hour here.
        (sim.bill_for_time_run() * SPEED as f64, report.launches)
    };
    let (simulated, simulated_launches) = std::thread::scope(|scope| scope.spawn(simulate).join()).unwrap();
    let (real, real_launches) = play(&jobs).await;
    let launches = (simulated_launches, real_launches);
    println!("{} jobs: ${simulated:.2} simulated and ${real:.2} real, with {launches:?} launches", jobs.len());
    assert!((simulated / real - 1.0).abs() <= 0.1);
}

/// At this speed, each second that the controller or the scheduler takes is billed as a minute.
#[tokio::test]
#[ignore = "takes over ten minutes, and a busy machine adds to the bill"]
async fn ten_hours_cost_little_more_than_a_node_for_each_job() {
    let jobs = stretch(10);
    let (yardstick, (bill, launches)) = (replay::node_for_each_job(&jobs), play(&sped_up(&jobs)).await);
    println!("{} jobs, {launches} launches: ${bill:.2}, {:.3} times ${yardstick:.2}", jobs.len(), bill / yardstick);
    assert!(bill <= yardstick * 1.35);
}

/// Gives the bill as it would be at the true speed, in dollars, and the number of launches.
async fn play(jobs: &[Job]) -> (f64, usize) {
    let bed = bare_setup().env("CONSOLIDATION_SETTLE_TIME", &format!("{}s", SETTLE_TIME.as_secs())).start().await;
    bed.nodes.boot(Boot { join_after: BOOT, built_in_drivers: vec![Driver::NvidiaPlugin], ..Boot::default() });
    bed.apply_all(&replay::platform()).await;
    for pool in ["cpu", "gpu"] {
        bed.patch("nodepool", pool, disruption(IDLE)).await;
        bed.wait("nodepool", pool, |pool| pool.is("Ready")).await;
    }
    let (start, mut arrivals) = (Instant::now(), jobs.iter().enumerate().peekable());
    let (mut bill, mut billed_until, mut active) = (0.0, start, BTreeMap::<String, (Duration, Option<Instant>)>::new());
    while arrivals.peek().is_some() || !active.is_empty() || !bed.aws.instances().is_empty() {
        assert!(start.elapsed() < minutes(15), "{active:?} have not ended");
        while let Some((number, job)) = arrivals.next_if(|(_, job)| start.elapsed() >= seconds(job.start_s)) {
            let pod = annotated(replay::pod_of(&format!("job-{number}"), job), "karpenter.sh/do-not-disrupt", "true");
            active.insert(bed.apply_object(&pod).await.name().to_owned(), (seconds(job.duration_s), None));
        }
        let pods = bed.list("pods").await;
        if let Some(lost) = active.keys().find(|name| pods.iter().all(|pod| pod.name() != *name)) {
            let events = bed.list("events").await;
            let own = events.iter().filter(|event| event.text("/involvedObject/name") == lost);
            let reasons: Vec<_> = own.map(|event| (event.text("/reason"), event.text("/message"))).collect();
            panic!("{lost} has gone before its time: {reasons:?}");
        }
        for pod in pods.iter().filter(|pod| pod.node_name().is_some()) {
            let Some((duration, started)) = active.get_mut(pod.name()) else { continue };
            if started.get_or_insert_with(Instant::now).elapsed() >= *duration {
                bed.delete("pod", pod.name()).await;
                active.remove(pod.name());
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
        bill += bed.aws.price_per_hour() * std::mem::replace(&mut billed_until, Instant::now()).elapsed().as_secs_f64()
            / 3600.0;
    }
    (bill * SPEED as f64, bed.aws.launches().len())
}
