//! Every decision over time, as pure functions of a snapshot and a moment. The controller carries them out.

#![warn(clippy::disallowed_methods)]

pub mod purpose;
mod settings;
pub mod time;

pub use settings::{FeatureGates, Settings};
