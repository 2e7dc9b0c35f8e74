//! Which nodes take new work, and what that does to the bill.
