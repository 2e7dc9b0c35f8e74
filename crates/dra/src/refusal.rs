//! Why a pod's claims get no devices on a node.

use std::sync::Arc;

use tenon_model::Quantity;
use tenon_model::device::DeviceTaint;

use crate::problem::MAX_RESULTS;

/// Either an error, which stops the scheduler from placing the pod anywhere, or no fit on this node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("DeviceClass {class} does not exist")]
    MissingClass { class: String },
    #[error("the selector `{selector}` is invalid: {cause}")]
    InvalidSelector { selector: Arc<str>, cause: Arc<str> },
    #[error("the selector `{selector}` fails on device {device}: {cause}")]
    SelectorFailed { selector: Arc<str>, device: String, cause: Arc<str> },
    #[error("a claim needs {wanted} devices, and a claim can hold at most {MAX_RESULTS}")]
    TooManyDevices { wanted: usize },
    #[error("a request wants all devices, but pool {pool} {defect}")]
    AllOfDefectivePool { pool: String, defect: String },
    #[error("a request wants all devices, but a constraint rules out {device}")]
    AllAgainstConstraint { device: String },

    #[error("request {request} finds no device of class {class}")]
    NoDeviceOfClass { request: String, class: String },
    #[error("request {request} finds no usable device of class {class}; pool {pool} {defect}")]
    DefectivePool { request: String, class: String, pool: String, defect: String },
    #[error("request {request} finds {} of class {class}, and none passes `{selector}`", devices(*.of_class))]
    Unselected { request: String, class: String, of_class: usize, selector: Arc<str> },
    #[error("request {request} asks for a particular {attribute}, which no new node can be made to have")]
    ParticularDevice { request: String, attribute: Arc<str> },
    #[error("request {request} needs {wanted} of {capacity}, and {}", .most.map_or_else(|| "no device has that capacity".to_owned(), |most| format!("the most that a device gives is {most}")))]
    CapacityTooSmall { request: String, capacity: String, wanted: Quantity, most: Option<Quantity> },
    #[error("request {request} needs {}, and only {matching} can serve it", devices(*.wanted))]
    TooFew { request: String, wanted: usize, matching: usize },
    #[error("request {request} does not tolerate the device taint {taint}{}", .rule.as_ref().map(|rule| format!(" of DeviceTaintRule {rule}")).unwrap_or_default())]
    Tainted { request: String, taint: DeviceTaint, rule: Option<String> },
    #[error("request {request} needs {}, and the number that are free is {free} of {matching}", devices(*.wanted))]
    InUse { request: String, wanted: usize, free: usize, matching: usize },
    #[error("no choice of devices satisfies {constraints}")]
    Constraint { constraints: String },
    #[error("the {} that the claims need do not fit together", devices(*.wanted))]
    NotTogether { wanted: usize },
    #[error("the search for devices was given up after {steps} steps; simplify the claim's requests or constraints")]
    SearchTooLong { steps: usize },
}

fn devices(count: usize) -> String {
    if count == 1 { "1 device".to_owned() } else { format!("{count} devices") }
}

impl Refusal {
    /// A fixed word for Events, metric labels and JSON.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::MissingClass { .. } => "DeviceClassNotFound",
            Self::InvalidSelector { .. } | Self::SelectorFailed { .. } => "DeviceSelectorError",
            Self::TooManyDevices { .. } | Self::AllAgainstConstraint { .. } => "InvalidClaim",
            Self::AllOfDefectivePool { .. } | Self::DefectivePool { .. } => "DevicePoolUnusable",
            Self::NoDeviceOfClass { .. }
            | Self::Unselected { .. }
            | Self::ParticularDevice { .. }
            | Self::CapacityTooSmall { .. } => "NoMatchingDevice",
            Self::TooFew { .. } | Self::InUse { .. } | Self::NotTogether { .. } => "InsufficientDevices",
            Self::Tainted { .. } => "UntoleratedDeviceTaint",
            Self::Constraint { .. } => "DeviceConstraintNotMet",
            Self::SearchTooLong { .. } => "DeviceSearchTooLong",
        }
    }

    /// Whether the scheduler would abort the pod's attempt on every node, rather than pass over this one.
    pub fn is_error(&self) -> bool {
        matches!(
            self,
            Self::MissingClass { .. }
                | Self::InvalidSelector { .. }
                | Self::SelectorFailed { .. }
                | Self::TooManyDevices { .. }
                | Self::AllOfDefectivePool { .. }
                | Self::AllAgainstConstraint { .. }
        )
    }

    /// Of the refusals of several nodes, the greatest is the one worth reporting.
    pub fn nearness(&self) -> (u8, i128) {
        match self {
            Self::NoDeviceOfClass { .. } => (0, 0),
            Self::DefectivePool { .. } => (1, 0),
            Self::Unselected { .. } => (2, 0),
            Self::ParticularDevice { .. } => (3, 0),
            Self::CapacityTooSmall { most, .. } => (4, most.map_or(0, Quantity::nanos)),
            Self::TooFew { matching, .. } => (5, *matching as i128),
            Self::Tainted { .. } => (6, 0),
            Self::InUse { free, .. } => (7, *free as i128),
            Self::NotTogether { .. } => (8, 0),
            Self::Constraint { .. } => (9, 0),
            Self::SearchTooLong { .. } => (10, 0),
            _ => (11, 0),
        }
    }
}
