//! The whole controller on an in-memory cluster and cloud, in simulated time.
