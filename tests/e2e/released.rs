//! What the last release stored.
