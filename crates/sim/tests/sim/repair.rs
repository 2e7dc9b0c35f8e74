//! Unhealthy nodes.
