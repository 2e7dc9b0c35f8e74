//! A failure on one object stops no work on the others.
