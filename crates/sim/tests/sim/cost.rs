//! What the cost metrics count.
