//! Every decision over time, as pure functions of a snapshot and a moment. The controller carries them out.

pub mod purpose;
pub mod time;
