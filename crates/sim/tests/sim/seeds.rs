//! A few of the runs that `hack/simulate --seeds` draws, and a short replay.

use tenon_sim::{
    hours, minutes,
    replay::{self, Style, trace},
    seeds,
};

fn pass(range: std::ops::Range<u64>) {
    let outcomes: Vec<_> = range.map(seeds::run).collect();
    for outcome in &outcomes {
        assert!(outcome.failures.is_empty(), "{}", outcome.report());
    }
    assert!(outcomes.iter().any(|outcome| outcome.launches > 0));
}

#[test]
fn the_first_seeds_pass() {
    pass(0..3);
}

#[test]
fn the_next_seeds_pass() {
    pass(3..6);
}

#[test]
fn a_generated_trace_repeats_and_reads_back() {
    let (jobs, mut text) = (trace::generate(1, hours(48)), Vec::new());
    trace::write(&jobs, &mut text).unwrap();
    assert_eq!(trace::read(text.as_slice()).unwrap(), trace::generate(1, hours(48)));
    assert!(jobs.len() > 300 && jobs != trace::generate(2, hours(48)));
}

#[test]
fn a_lone_job_costs_its_node_from_launch_until_five_minutes_after_its_end() {
    let rows = "start_s,duration_s,gpus,cpu_m,memory_mib,gpu_models\n0,1320,1,1000,2048,t4\n0,60,9,1000,2048,\n";
    let jobs = trace::read(rows.as_bytes()).unwrap();
    for style in [Style::Jobs, Style::Deployments] {
        let report = replay::play(&replay::cluster(|_| {}), &jobs, style);
        assert_eq!(
            (report.jobs, report.too_large, report.unfinished, report.launches, report.evictions),
            (1, 1, 0, 1, 0)
        );
        let paid_minutes =
            [report.floor, report.node_for_each_job, report.bill].map(|cost| (cost / 0.526 * 60.0).round());
        assert_eq!(paid_minutes, [22.0, 25.0, 30.0]);
        assert_eq!(report.mean_wait().as_secs() / 10, minutes(3).as_secs() / 10);
    }
}
