//! Whether, when and how a node goes.
//!
//! Many things can want a node gone. Each only states a [`Wish`], and the [`judge`] holds all the rules.
//!
//! 1. [`review`] looks at every node, with [`drift`], `health` and [`notices`], and collects its wishes and its [`marks`].
//! 2. The [`judge`] rules on each: it stays, waits, is replaced, is rebooted or goes now.
//! 3. [`moves`] asks the planner for the replacements, and for consolidation. A move in flight has a [`record`].
//! 4. [`drain`] says which pods leave a node, and when. [`reboot`] follows a reboot.
//!
//! [`closing`] is how a Node is cordoned and opened, for whatever reason. [`activity`] sees pods come and go. An
//! [`assessment`] is steps 1 to 3 without a controller.

pub mod activity;
pub mod assessment;
pub mod closing;
pub mod drain;
pub mod drift;
mod health;
pub mod judge;
pub mod marks;
pub mod moves;
pub mod notices;
pub mod reboot;
pub mod record;
pub mod review;
mod wish;

pub use self::wish::{Cause, Wish};
