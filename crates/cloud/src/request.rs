//! A launch in the form that is recorded and sent, and what came of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenon_model::CapacityType;

use super::{CloudError, Instance};

/// All that goes into one CreateFleet call. Equal requests make equal calls, which is what a client token needs.
///
/// It is stored on NodeClaims, so fields may be added with a default but never changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaunchRequest {
    pub token: String,
    pub count: u32,
    pub market: Market,
    /// For the instances, their volumes and the fleet.
    pub tags: BTreeMap<String, String>,
    /// The subnet to use in each zone.
    pub subnets: BTreeMap<String, String>,
    pub templates: Vec<TemplateChoices>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement_group: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
}

impl LaunchRequest {
    /// Every type and zone that it names, with the template that they boot from.
    pub fn offerings(&self) -> impl Iterator<Item = (&TemplateChoices, &Choice, &String)> {
        let choices = self.templates.iter().flat_map(|template| template.choices.iter().map(move |it| (template, it)));
        choices.flat_map(|(template, choice)| choice.zones.iter().map(move |zone| (template, choice, zone)))
    }

    /// The launch templates that must exist for it to be sent again.
    pub fn template_names(&self) -> impl Iterator<Item = &str> {
        self.templates.iter().map(|template| template.name.as_str())
    }
}

/// Where the capacity comes from. Reserved capacity names its reservation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Market {
    OnDemand,
    Spot,
    /// Spot, by prices that a NodeOverlay has changed, which EC2 must be told to follow.
    SpotByPriority,
    Reservation(String),
    InterruptibleReservation(String),
    CapacityBlock(String),
}

impl Market {
    pub fn capacity_type(&self) -> CapacityType {
        match self {
            Self::OnDemand => CapacityType::OnDemand,
            Self::Spot | Self::SpotByPriority => CapacityType::Spot,
            Self::Reservation(_) | Self::InterruptibleReservation(_) | Self::CapacityBlock(_) => CapacityType::Reserved,
        }
    }

    pub fn reservation(&self) -> Option<&str> {
        match self {
            Self::OnDemand | Self::Spot | Self::SpotByPriority => None,
            Self::Reservation(id) | Self::InterruptibleReservation(id) | Self::CapacityBlock(id) => Some(id),
        }
    }
}

/// One launch template, and the types that boot from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateChoices {
    pub name: String,
    pub image: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub efa: bool,
    pub choices: Vec<Choice>,
}

/// One type, in any of some zones.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    #[serde(rename = "type")]
    pub instance_type: String,
    pub zones: Vec<String>,
    /// EC2 tries lower ranks first.
    pub rank: u32,
}

/// A fleet's reply. It can hold fewer instances than were asked for, and failures beside a full set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LaunchOutcome {
    pub instances: Vec<Instance>,
    pub failures: Vec<LaunchFailure>,
}

impl LaunchOutcome {
    /// The first failure that trying other offerings will not cure.
    pub fn fault(&self) -> Option<&CloudError> {
        self.failures.iter().map(|failure| &failure.error).find(|error| !error.is_shortage())
    }
}

/// Why one offering gave no instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchFailure {
    pub instance_type: String,
    pub zone: String,
    pub error: CloudError,
}
