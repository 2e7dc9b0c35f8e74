//! Why a node is not removed.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_model::{ObjectKey, Price};

use super::{Protection, Reason};
use crate::Refusal;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Stay {
    #[error("it belongs to no NodePool that Tenon serves")]
    NoPool,
    #[error("it is not initialized yet")]
    Starting,
    #[error("it is being removed already")]
    Leaving,
    #[error("it has the annotation karpenter.sh/do-not-disrupt")]
    Annotated,
    #[error("{0}")]
    Kept(String),
    #[error("pod {0} is about to bind to it")]
    Awaited(ObjectKey),
    #[error("it is to take pod {0} from a node that is being removed")]
    Receiving(ObjectKey),
    #[error("its NodePool is static")]
    Static,
    #[error("its NodePool has consolidateAfter: Never")]
    NeverConsolidated,
    #[error("it has pods, and its NodePool has consolidationPolicy: WhenEmpty")]
    OnlyWhenEmpty,
    #[error("its pods changed recently; it can be consolidated from {0}")]
    Unsettled(Timestamp),
    #[error("it was taken over from Karpenter, and is not moved for underutilization until {0}")]
    Adopted(Timestamp),
    #[error("pod {pod} {protection}")]
    Protected { pod: ObjectKey, protection: Protection },
    #[error("pod {pod} belongs to {gang}, whose members are not moved to save money")]
    InGang { pod: ObjectKey, gang: String },
    #[error("the disruption budgets of its NodePool allow no further node to go as {0:?} now")]
    Budget(Reason),
    #[error("pod {pod} would have nowhere to go{}", .refusal.as_ref().map(|why| format!(": {why}")).unwrap_or_default())]
    Stranded { pod: ObjectKey, refusal: Option<Arc<Refusal>> },
    #[error("no cheaper home was found for its pods than this node at {0} an hour")]
    NoSaving(Price),
    #[error(
        "its cheaper replacement would be spot too, and could choose from {found} types where {wanted} are required"
    )]
    SpotDiversity { found: usize, wanted: usize },
    #[error("the saving of {0} an hour is too small for the pods that it would evict, under the policy Balanced")]
    Unbalanced(Price),
    #[error("pods of its NodePool mostly end too soon for a saving of {0} an hour to pay for evicting them")]
    ShortLived(Price),
    #[error(
        "the pods of the plan that bought it have not changed, and a saving of {0} an hour is too small to undo it"
    )]
    AsPlanned(Price),
}

impl Stay {
    /// A fixed word for Events and JSON.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoPool | Self::Starting | Self::Leaving | Self::Static => "NotACandidate",
            Self::Annotated | Self::Protected { .. } | Self::Budget(_) => "DisruptionBlocked",
            Self::Kept(_)
            | Self::Awaited(_)
            | Self::Receiving(_)
            | Self::NeverConsolidated
            | Self::OnlyWhenEmpty
            | Self::Unsettled(_)
            | Self::Adopted(_)
            | Self::InGang { .. }
            | Self::Stranded { .. }
            | Self::NoSaving(_)
            | Self::SpotDiversity { .. }
            | Self::Unbalanced(_)
            | Self::ShortLived(_)
            | Self::AsPlanned(_) => "Unconsolidatable",
        }
    }
}
