//! When nodes go, and what that may do to their pods.
