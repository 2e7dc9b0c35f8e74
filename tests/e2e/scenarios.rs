//! Scenarios that run in the simulator too.
