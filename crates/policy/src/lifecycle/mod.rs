//! A machine's way from its launch to a working node.
//!
//! `decide` picks the next step. `inspect` says what a node that has joined still lacks, with `devices` for its drivers,
//! and `boot` explains an instance that has not joined.

pub mod boot;
mod deadlines;
mod decide;
mod devices;
mod inspect;
mod register;

use tenon_api::Condition;

pub use self::{
    deadlines::Deadlines,
    decide::{Sighting, Step, TAGGED, decide, time_since},
    inspect::{Gap, Inspector, consistency},
    register::{register, soften_taint},
};

/// Why a NodeClaim that never became a working node is deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub condition: Condition,
    /// The `reason` label of the metric.
    pub label: &'static str,
    /// Whether the brake counts it.
    pub is_fruitless: bool,
}

impl Ending {
    pub fn fruitless(condition: Condition, label: &'static str) -> Self {
        Self { condition, label, is_fruitless: true }
    }

    pub fn blameless(condition: Condition, label: &'static str) -> Self {
        Self { condition, label, is_fruitless: false }
    }
}
