//! What a job would cost on a node of its own, and the least that it could cost.

use serde_json::Value;
use tenon_api::EC2NodeClass;
use tenon_catalog::{Catalog, InstanceType, labels::GPU_NAME};
use tenon_checker::{requests_of, select};
use tenon_model::{Labelled, Resources};

use super::{BOOT, trace::Job};
use crate::Object;

/// The types that the pools can buy, as the planner expects them to be.
pub(super) struct Yardsticks {
    /// Each with its price in dollars an hour.
    types: Vec<(InstanceType, f64)>,
    /// What DaemonSets take of each node.
    daemon_cpu_m: i64,
    daemon_bytes: i64,
}

/// In dollars.
#[derive(Clone, Copy)]
pub(super) struct Costs {
    /// On the cheapest node that fits it alone, from that node's launch.
    pub alone: f64,
    /// Its share of the GPUs, or of the CPUs if it has no GPU, on the node that fits it where that share is cheapest.
    pub floor: f64,
}

impl Yardsticks {
    pub(super) fn new(platform: &[Value]) -> Self {
        let of_kind = |kind| platform.iter().filter(move |object| object["kind"] == kind);
        let catalog = Catalog::builtin();
        let priced = |kind: InstanceType| {
            let mut labels = kind.labels.to_map();
            labels.insert(tenon_api::keys::CAPACITY_TYPE.to_owned(), "on-demand".to_owned());
            of_kind("NodePool").find(|pool| select::meets_all(pool.at("/spec/template/spec/requirements"), &labels))?;
            catalog.on_demand_price(&kind.name).map(|price| (kind, price.dollars()))
        };
        let daemons = |resource: &str| -> i64 {
            of_kind("DaemonSet").filter_map(|set| requests_of(set.at("/spec/template/spec")).remove(resource)).sum()
        };
        Self {
            types: catalog.instance_types(&EC2NodeClass::default()).into_iter().filter_map(priced).collect(),
            daemon_cpu_m: daemons(Resources::CPU),
            daemon_bytes: daemons(Resources::MEMORY) / 1000,
        }
    }

    /// `None` if no node fits the job. One without GPUs does not tolerate a GPU node's taint.
    pub(super) fn of(&self, job: &Job) -> Option<Costs> {
        let models = job.models();
        let gpus = |kind: &InstanceType| kind.facts.nvidia_gpus().map_or(0, |gpus| gpus.count);
        let fits = |kind: &InstanceType| {
            (if job.gpus == 0 { gpus(kind) == 0 } else { gpus(kind) >= job.gpus })
                && (models.is_empty() || kind.labels.label(GPU_NAME).is_some_and(|name| models.contains(&name)))
                && kind.allocatable.get(Resources::CPU) >= i64::from(job.cpu_m) + self.daemon_cpu_m
                && kind.allocatable.get(Resources::MEMORY) >= (i64::from(job.memory_mib) << 20) + self.daemon_bytes
        };
        let share = |kind: &InstanceType| match job.gpus {
            0 => f64::from(job.cpu_m) / f64::from(kind.facts.vcpus * 1000),
            wanted => f64::from(wanted) / f64::from(gpus(kind)),
        };
        let fitting = || self.types.iter().filter(|(kind, _)| fits(kind));
        let hours = |seconds: u64| seconds as f64 / 3600.0;
        Some(Costs {
            alone: fitting().map(|(_, price)| *price).reduce(f64::min)? * hours(job.duration_s + BOOT.as_secs()),
            floor: fitting().map(|(kind, price)| price * share(kind)).reduce(f64::min)? * hours(job.duration_s),
        })
    }
}
