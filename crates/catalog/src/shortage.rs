//! What EC2 has lately refused to launch.

use std::fmt;

use tenon_model::CapacityType;

/// Something that EC2 has none of for now.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    /// One type in one zone is sold out. Within a placement group, that says nothing of launches outside it.
    Capacity { instance_type: String, zone: String, capacity_type: CapacityType, placement_group: Option<String> },
    /// The account's vCPU quota has no room for an instance of `vcpus` or more. A smaller one may still fit.
    Quota { group: QuotaGroup, capacity_type: CapacityType, vcpus: u32 },
    /// A subnet has no free address.
    Addresses { subnet: String },
    /// The account cannot launch spot instances at all.
    Spot,
    /// A reservation has no free slot, or has ended.
    Reservation { id: String },
    /// A zonal shift has moved the cluster away from a zone.
    Shift { zone: String },
    /// A cluster placement group has instances in `zone`, and so takes none in any other.
    Confined { placement_group: String, zone: String },
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Capacity { instance_type, zone, capacity_type, placement_group } => {
                write!(f, "EC2 has no {capacity_type} {instance_type} in {zone}")?;
                placement_group.iter().try_for_each(|group| write!(f, " for placement group {group}"))
            }
            Self::Quota { group, capacity_type, vcpus } => {
                let quota = group.quota_name(*capacity_type);
                write!(f, "the EC2 quota \"{quota}\" has no room for {vcpus} more vCPUs; raise it in Service Quotas")
            }
            Self::Addresses { subnet } => write!(f, "{subnet} has no free IP address"),
            Self::Spot => f.write_str(
                "the account lacks the role for spot instances; run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`",
            ),
            Self::Reservation { id } => write!(f, "capacity reservation {id} has no free slot"),
            Self::Shift { zone } => write!(f, "a zonal shift has moved the cluster away from {zone}"),
            Self::Confined { placement_group, zone } => {
                write!(f, "placement group {placement_group} has instances in {zone}, and takes none in another zone")
            }
        }
    }
}

/// Families that count against one vCPU quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuotaGroup {
    Standard,
    Dl,
    F,
    GAndVt,
    HighMemory,
    Hpc,
    Inf,
    P,
    Trn,
    X,
}

impl QuotaGroup {
    pub fn of(instance_type: &str) -> Self {
        match crate::labels::category(instance_type) {
            "dl" => Self::Dl,
            "f" => Self::F,
            "g" | "gr" | "vt" => Self::GAndVt,
            "u" => Self::HighMemory,
            "hpc" => Self::Hpc,
            "inf" => Self::Inf,
            "p" => Self::P,
            "trn" => Self::Trn,
            "x" => Self::X,
            _ => Self::Standard,
        }
    }

    /// The name to look for in Service Quotas.
    fn quota_name(self, capacity_type: CapacityType) -> String {
        let families = match self {
            Self::Standard => "Standard (A, C, D, H, I, M, R, T, Z)",
            Self::Dl => "DL",
            Self::F => "F",
            Self::GAndVt => "G and VT",
            Self::HighMemory => "High Memory",
            Self::Hpc => "HPC",
            Self::Inf => "Inf",
            Self::P => "P",
            Self::Trn => "Trn",
            Self::X => "X",
        };
        match capacity_type {
            CapacityType::Spot => format!("All {families} Spot Instance Requests"),
            _ => format!("Running On-Demand {families} instances"),
        }
    }
}
