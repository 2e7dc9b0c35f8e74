//! What is found out about the cluster and about a class's resources.

use std::fmt;

use tenon_api::ec2nodeclass::{CapacityReservation, Subnet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundSubnet {
    pub subnet: Subnet,
    pub free_addresses: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FoundReservation {
    pub reservation: CapacityReservation,
    pub free: u32,
    /// It takes only instances of dedicated tenancy.
    pub dedicated: bool,
    /// Why no instance of the class can launch into it, if none can.
    pub mismatch: Option<String>,
}

/// A minor release of Kubernetes 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubernetesVersion {
    pub minor: u32,
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)
    }
}
