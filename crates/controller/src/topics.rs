//! Topics that loops announce to each other through the cache, beside the names of kinds.

/// A node has opened and lacks its pods, so the plan may be out of date.
pub(crate) const FILLING: &str = "Filling";
/// A buffer's size or room may have changed.
pub(crate) const HEADROOM: &str = "Headroom";
/// A pool has been held, so its pods need another plan.
pub(crate) const HOLDS: &str = "Holds";
/// A plan has said where the pending pods go.
pub(crate) const PLANNED: &str = "Planned";
