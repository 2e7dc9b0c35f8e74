//! What a NodeClaim was bought for, kept in its `tenon.sh/purpose` annotation.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_api::keys;
use tenon_model::NodeClaim;

/// Fields may be added with a default, but never changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Purpose {
    pub version: u32,
    /// When its plan was made. The nodes of one plan share it.
    pub planned: Timestamp,
    /// Its place in that plan.
    pub rank: usize,
    pub opening: Opening,
    /// How many pods were planned for it, and the digests of their shapes.
    pub pods: usize,
    pub shapes: BTreeSet<String>,
    /// How many devices they need, by DRA driver.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: BTreeMap<String, usize>,
    /// In dollars an hour, and like `image`, that of its first choice.
    pub price: f64,
    pub image: String,
    /// The state of its pool and class, so that its failure is not held against a later one.
    pub revision: String,
    /// The starting NodeClaims whose pods it takes over. They go once it has an instance.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub instead_of: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Opening {
    /// It waits for no turn.
    #[default]
    Free,
    /// It opens as soon as it is initialized and its pods have been pointed at it.
    Nominated,
    /// It also waits for the nodes before it to fill.
    InTurn,
    /// A replacement that is open only while its own pods are evicted, until it has them all.
    Handover,
}

impl Purpose {
    pub const VERSION: u32 = 1;

    /// `None` for a NodeClaim that a user or Karpenter made.
    pub fn of(claim: &NodeClaim) -> Option<Self> {
        serde_json::from_str(claim.annotation(keys::PURPOSE)?).ok().filter(|it: &Self| it.version == Self::VERSION)
    }
}
