//! How long an impossible claim takes to fail on eight H100s under dynamic MIG: 200 partitions and 8 whole GPUs.

#![allow(clippy::unwrap_used)]

#[path = "../tests/allocator/mig_node.rs"]
mod mig_node;

use std::time::Instant;

use tenon_dra::{Allocator, SharedUsage};
use tenon_model::Labels;

const RUNS: usize = 21;

fn main() {
    let (state, slice) = (mig_node::state(), [mig_node::slice()]);
    let mut slowest = 0.0_f64;
    for (name, claim) in mig_node::impossible_claims() {
        // A new allocator each time, so that building the node and compiling the selectors count too.
        let time = |_| {
            let start = Instant::now();
            let allocator = Allocator::new(&state);
            let refusal =
                allocator.allocate(&allocator.predicted(&slice, &Labels::new()), &SharedUsage::default(), &[&claim]);
            assert_ne!(refusal.unwrap_err().reason(), "DeviceSearchTooLong");
            start.elapsed().as_secs_f64() * 1e3
        };
        let mut times: Vec<_> = (0..RUNS).map(time).collect();
        times.sort_by(f64::total_cmp);
        slowest = slowest.max(times[RUNS / 2]);
        println!("{:8.2} ms  {name}", times[RUNS / 2]);
    }
    println!("{slowest:8.2} ms  slowest median of {RUNS} runs");
}
