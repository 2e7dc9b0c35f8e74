//! What a plan depends on besides the cluster and the catalog.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tenon_model::{ObjectKey, ShapeDigest, Spread};

#[derive(Clone, Debug)]
pub struct Options {
    /// Plan only for the pending pods that kube-scheduler has already turned down, as a live controller must.
    pub only_unschedulable: bool,
    /// Whether new nodes may be planned at all. Without them, a plan says what fits on the cluster as it stands.
    pub launch: bool,
    /// Refuse pods that have resource claims.
    pub ignore_dra: bool,
    /// Plan as if pods had no preferred affinities and no `ScheduleAnyway` spreads.
    pub ignore_preferences: bool,
    /// kube-scheduler's spreads for the replicas that have none of their own. They have no selector.
    pub default_spreads: Vec<Spread>,
    /// Launch even where a pool's `minValues` cannot be met.
    pub relax_min_values: bool,
    pub use_overlays: bool,
    pub fill_static_pools: bool,
    pub fill_buffers: bool,
    /// A node falls back only on offerings that cost at most this many times its first choice.
    pub fallback_price_ratio: f64,
    /// By pool.
    pub throttles: BTreeMap<String, Throttle>,
    /// NodeClaims that have been given up on, and count only for what their Node reports.
    pub stalled: BTreeSet<String>,
    /// Nodes and NodeClaims that take no further pods.
    pub off_limits: BTreeSet<String>,
    /// Pods on leaving nodes that will not be evicted soon, and so need no room yet.
    pub lingering: BTreeSet<ObjectKey>,
    /// Where it is set, a costly node takes only pods that are worth its price, and the pods listed here.
    pub admitted_anywhere: Option<BTreeSet<ObjectKey>>,
    /// Plan every node, as if each probe node had turned out well.
    pub assume_probes_succeed: bool,
    /// Set for a live cluster, where a pod may arrive a moment before the group that it names.
    pub now: Option<Timestamp>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            only_unschedulable: false,
            launch: true,
            ignore_dra: false,
            ignore_preferences: false,
            default_spreads: Vec::new(),
            relax_min_values: false,
            use_overlays: true,
            fill_static_pools: true,
            fill_buffers: true,
            fallback_price_ratio: 1.25,
            throttles: BTreeMap::new(),
            stalled: BTreeSet::new(),
            off_limits: BTreeSet::new(),
            lingering: BTreeSet::new(),
            admitted_anywhere: None,
            assume_probes_succeed: false,
            now: None,
        }
    }
}

/// Holds back a pool's launches in one plan.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Throttle {
    /// The most nodes that it may launch. Pods past that fall to other pools.
    pub max_nodes: Option<u32>,
    /// Shapes for which it launches nothing. Their pods fall to other pools.
    pub held_shapes: BTreeSet<ShapeDigest>,
    /// Why, as a clause for the refusal: "its last 2 nodes never joined".
    pub cause: String,
}
