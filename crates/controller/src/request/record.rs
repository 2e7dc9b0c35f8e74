//! Writes an [`Entry`]: to a request's own object, or for a group, which Tenon only reads, to memory.

use std::sync::Arc;

use kube::ResourceExt;
use tenon_api::{
    self as api, Condition, ConditionStatus, Conditions, keys,
    provisioning_request::{ACCEPTED, BOOKING_DETAIL, FAILED},
};
use tenon_model::{GangId, Labels};
use tenon_planner::gang::Booking;
use tenon_policy::request::Entry;
use tracing::info;

use crate::{
    Context, Result,
    cache::GANGS,
    runtime::events::{Event, Subject},
};

/// The gang that an entry is about.
pub(super) struct Holder {
    pub id: GangId,
    pub booking: String,
    pub request: Option<api::ProvisioningRequest>,
}

impl Holder {
    pub(super) fn of(Booking { gang, .. }: &Booking<'_>) -> Self {
        Self { id: gang.id.clone(), booking: gang.booking.clone(), request: gang.request.map(|it| it.object.clone()) }
    }

    /// Tells whether the gang still exists.
    pub(super) async fn write(&self, cx: &Context, entry: Entry) -> Result<bool> {
        if let Some(request) = &self.request {
            return write_request(cx, request, &entry).await;
        }
        if let Some(attempt) = entry.attempt {
            info!(gang = %self.id, reason = entry.condition.reason, "{}", entry.condition.message);
            cx.cache
                .amend(GANGS, |snapshot| drop(snapshot.gangs.attempts.insert(self.booking.clone(), Arc::new(attempt))));
        }
        Ok(true)
    }
}

/// Sets the condition together with the details, since Kueue reads those at that moment.
async fn write_request(cx: &Context, request: &api::ProvisioningRequest, entry: &Entry) -> Result<bool> {
    let Entry { attempt, condition, details, to_label } = entry;
    for (node, value) in to_label.iter().filter_map(|node| Some((node, details.get(BOOKING_DETAIL)?))) {
        cx.api
            .label_node(node, |labels: &mut Labels| drop(labels.insert(keys::BOOKED_FOR.to_owned(), value.clone())))
            .await?;
    }
    let (record, now) = (attempt.as_ref().map(serde_json::to_string).transpose()?, cx.now());
    let accepted = Condition::new(ACCEPTED, ConditionStatus::True, ACCEPTED, "Tenon serves this request");
    let change = |object: &mut api::ProvisioningRequest| {
        if let Some(record) = &record {
            object.annotations_mut().insert(keys::ATTEMPT.to_owned(), record.clone());
        }
        let status = object.status.get_or_insert_default();
        status.provisioning_class_details.extend(details.clone());
        for condition in [&accepted, condition] {
            status.conditions.set(condition.clone().observed(object.metadata.generation), now);
        }
    };
    let exists = cx.api.edit(request, change).await?.is_some();
    if exists && request.condition(&condition.type_).is_none_or(|old| old.reason != condition.reason) {
        let is_bad = condition.type_ == FAILED || !condition.is_true() && condition.reason != "NodesStarting";
        let (subject, reason, message) = (Subject::of(request), &condition.reason, &condition.message);
        cx.events.publish(if is_bad {
            Event::warning(subject, reason, message)
        } else {
            Event::normal(subject, reason, message)
        });
    }
    Ok(exists)
}
