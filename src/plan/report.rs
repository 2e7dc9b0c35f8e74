//! A plan for programs. Fields may be added here, and never changed or removed.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Serialize;
use tenon_catalog::Catalog;
use tenon_model::{CapacityType, ObjectKey};
use tenon_planner::gang::Outlook;
use tenon_planner::{NewNode, Plan, Warning};

use super::{consolidation::Consolidation, drift::Drift};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PlanReport<'a> {
    nodes: Vec<Node<'a>>,
    existing: Vec<Existing<'a>>,
    unplaced: Vec<Unplaced<'a>>,
    warnings: &'a [Warning],
    price_per_hour: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub provisioning_requests: Vec<Answer<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gangs: Vec<Answer<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capacity_buffers: Vec<Answer<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consolidation: Option<Consolidation<'a>>,
    #[serde(flatten)]
    pub drift: Option<Drift>,
    #[serde(skip)]
    pub plan: &'a Plan,
    #[serde(skip)]
    pub catalog: &'a Catalog,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Node<'a> {
    node_pool: &'a str,
    pub instance_type: &'a str,
    zone: &'a str,
    capacity_type: CapacityType,
    #[serde(skip_serializing_if = "Option::is_none")]
    reservation: Option<&'a str>,
    price_per_hour: f64,
    pods: &'a [ObjectKey],
    requests: BTreeMap<String, Quantity>,
    allocatable: BTreeMap<String, Quantity>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    devices: Vec<Devices<'a>>,
}

#[derive(Serialize)]
struct Devices<'a> {
    driver: &'a str,
    used: usize,
    total: usize,
}

#[derive(Serialize)]
struct Existing<'a> {
    name: &'a str,
    pods: &'a [ObjectKey],
}

#[derive(Serialize)]
struct Unplaced<'a> {
    pod: &'a ObjectKey,
    reason: &'static str,
    message: String,
}

#[derive(Serialize)]
pub(super) struct Answer<'a> {
    pub name: &'a ObjectKey,
    /// Whether the plan has room for all of it.
    pub fits: bool,
    pub message: String,
}

impl<'a> PlanReport<'a> {
    pub(super) fn new(outlook: &'a Outlook, catalog: &'a Catalog) -> Self {
        let plan = &outlook.plan;
        let requests = outlook.requests.iter().map(|(name, answer)| Answer {
            name,
            fits: answer.is_ok(),
            message: answer.as_ref().map_or_else(ToString::to_string, |grant| format!("fits on {}", grant.summary())),
        });
        let gangs = outlook.gangs.iter().map(|(id, verdict)| {
            let part = id.part.as_ref().map(|part| format!(", group {part}")).unwrap_or_default();
            Answer {
                name: &id.key,
                fits: verdict.fits,
                message: format!("{}{part}: {}", id.short_kind(), verdict.message),
            }
        });
        let buffers = outlook.buffers.iter().map(|(name, headroom)| Answer {
            name,
            fits: headroom.unresolved.is_none() && headroom.refusal.is_none(),
            message: headroom.to_string(),
        });
        let unplaced = plan.unplaced.iter().map(|unplaced| Unplaced {
            pod: &unplaced.pod,
            reason: unplaced.refusal.reason(),
            message: unplaced.refusal.to_string(),
        });
        Self {
            nodes: plan.nodes.iter().map(Node::new).collect(),
            existing: plan.existing.iter().map(|node| Existing { name: &node.name, pods: &node.pods }).collect(),
            unplaced: unplaced.collect(),
            warnings: &plan.warnings,
            price_per_hour: plan.price().dollars(),
            provisioning_requests: requests.collect(),
            gangs: gangs.collect(),
            capacity_buffers: buffers.collect(),
            consolidation: None,
            drift: None,
            plan,
            catalog,
        }
    }
}

impl<'a> Node<'a> {
    pub(super) fn new(node: &'a NewNode) -> Self {
        let devices = node.devices.iter().map(|one| Devices { driver: &one.driver, used: one.used, total: one.total });
        Self {
            node_pool: &node.pool,
            instance_type: &node.choice.instance_type,
            zone: &node.choice.zone,
            capacity_type: node.choice.capacity_type,
            reservation: node.choice.reservation.as_deref(),
            price_per_hour: node.choice.price.dollars(),
            pods: &node.pods,
            requests: node.requests.to_api(),
            allocatable: node.allocatable.to_api(),
            devices: devices.collect(),
        }
    }
}
