//! The record of an attempt to find a gang its room.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_api::keys;

use crate::NodeClaim;

/// How many pods of each pod set have their place on one node.
pub type Seats = Vec<usize>;

/// Kept in an annotation: on a ProvisioningRequest, or, since Tenon only reads other gangs' objects, on each of their
/// NodeClaims. Those get it once, when they are made: what comes later can be worked out again after a restart.
/// Fields may be added, but never changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Attempt {
    pub version: u32,
    /// 0 before the first.
    pub number: u32,
    /// Whether it still stands. If not, its nodes are to be released.
    pub stands: bool,
    /// How many NodeClaims it makes. Each holds its own seats in an annotation.
    pub launches: usize,
    /// On nodes that were not launched for it, by the name of the Node or its NodeClaim.
    pub seats: BTreeMap<String, Seats>,
    /// What it buys, in words: "4 g6.xlarge in us-east-1a".
    pub summary: String,
    /// Why and when it was given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setback: Option<(String, Timestamp)>,
    /// When all its nodes were there. A request has this in its condition `Provisioned` instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioned: Option<Timestamp>,
    /// How many times in a row the gang has had all its room and left it empty.
    #[serde(skip_serializing_if = "is_zero")]
    pub unused: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Attempt {
    pub const VERSION: u32 = 1;

    pub(crate) fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|attempt: &Self| attempt.version == Self::VERSION)
    }

    /// How far it has come, in words.
    pub fn describe(&self, initialized: usize) -> String {
        format!("{initialized} of {} new nodes are initialized: {}", self.launches, self.summary)
    }
}

impl NodeClaim {
    /// The booking that it was launched for and its seats there, until that booking ends.
    pub fn seats(&self) -> Option<(&str, Seats)> {
        let seats = self.annotation(keys::SEATS)?.split(',').map(|count| count.parse().unwrap_or(0));
        Some((self.label(keys::BOOKED_FOR)?, seats.collect()))
    }

    pub fn attempt(&self) -> Option<Attempt> {
        Attempt::parse(self.annotation(keys::ATTEMPT)?)
    }
}
