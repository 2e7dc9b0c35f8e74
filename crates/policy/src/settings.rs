//! The settings that decisions go by. `docs/settings.md` explains each.

use std::time::Duration;

use tenon_model::Spread;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub feature_gates: FeatureGates,
    pub ignore_preferences: bool,
    pub relax_min_values: bool,
    pub default_spreads: Vec<Spread>,
    pub adoption_grace_period: Duration,
    pub ignore_dra_requests: Option<bool>,
    pub fallback_price_ratio: f64,
    pub node_hold_duration: Duration,
    pub unproven_price_limit: f64,
    pub launch_backoff: Duration,
    pub consolidation_settle_time: Duration,
    pub consolidation_min_saving: f64,
    pub spot_to_spot_min_types: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            feature_gates: FeatureGates::default(),
            ignore_preferences: false,
            relax_min_values: false,
            default_spreads: Vec::new(),
            adoption_grace_period: Duration::from_hours(24),
            ignore_dra_requests: None,
            fallback_price_ratio: 1.25,
            node_hold_duration: Duration::from_secs(30),
            unproven_price_limit: 100.0,
            launch_backoff: Duration::from_mins(15),
            consolidation_settle_time: Duration::from_secs(15),
            consolidation_min_saving: 0.02,
            spot_to_spot_min_types: 15,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeatureGates {
    pub reserved_capacity: bool,
    pub node_overlay: bool,
    pub static_capacity: bool,
    pub capacity_buffer: bool,
    pub node_repair: bool,
    pub reboot_for_repair: bool,
    pub spot_to_spot_consolidation: bool,
}

/// Gates that disrupt running nodes are off.
impl Default for FeatureGates {
    fn default() -> Self {
        Self {
            reserved_capacity: true,
            node_overlay: true,
            static_capacity: true,
            capacity_buffer: true,
            node_repair: false,
            reboot_for_repair: false,
            spot_to_spot_consolidation: false,
        }
    }
}
