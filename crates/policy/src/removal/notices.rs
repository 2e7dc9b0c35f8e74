//! What AWS has said of an instance and is not acted on at once, kept in its NodeClaim's `tenon.sh/notices` annotation.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use tenon_api::{self as api, keys};
use tenon_cloud::Health;
use tenon_model::NodeClaim;

use super::{Cause, Wish};
use crate::time::before;

/// The node is gone this long before its maintenance may begin.
const MARGIN: Duration = Duration::from_mins(1);

/// Fields may be added with a default, but never changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Notices {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_check_failing_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_check_failing_since: Option<Timestamp>,
    /// As EC2 lists it. It goes when EC2 no longer does.
    #[serde(skip_serializing_if = "Option::is_none")]
    listed: Option<Maintenance>,
    /// From the interruption queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    announced: Option<Maintenance>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Maintenance {
    what: String,
    not_before: Option<Timestamp>,
}

impl Notices {
    pub fn on(claim: &NodeClaim) -> Self {
        Self::read(claim.annotation(keys::NOTICES))
    }

    fn read(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn edit(claim: &mut api::NodeClaim, change: impl FnOnce(Self) -> Self) {
        let notices = change(Self::read(claim.annotations_mut().remove(keys::NOTICES).as_deref()));
        let text = serde_json::to_string(&notices).ok().filter(|_| notices != Self::default());
        claim.annotations_mut().extend(text.map(|text| (keys::NOTICES.to_owned(), text)));
    }

    /// Takes in EC2's list. `None` means that it finds nothing wrong with the instance.
    #[must_use]
    pub fn with_health(self, health: Option<&Health>) -> Self {
        let event = health.and_then(|health| health.events.first());
        let listed = event.map(|event| Maintenance { what: event.code.clone(), not_before: event.not_before });
        Self {
            system_check_failing_since: health.and_then(|health| health.system_check.failing_since),
            instance_check_failing_since: health.and_then(|health| health.instance_check.failing_since),
            // Only the list tells of an event that is put off or cancelled, so it has the last word.
            announced: self.announced.filter(|_| listed.is_none()),
            listed,
        }
    }

    #[must_use]
    pub fn with_announcement(self, not_before: Option<Timestamp>) -> Self {
        let not_before = self.announced.and_then(|it| it.not_before).into_iter().chain(not_before).min();
        Self { announced: Some(Maintenance { what: "maintenance".to_owned(), not_before }), ..self }
    }

    pub(super) fn maintenance(&self) -> impl Iterator<Item = Wish> {
        [("event_status", &self.listed), ("scheduled_change", &self.announced)].into_iter().filter_map(
            |(label, event)| {
                let Maintenance { what, not_before } = event.as_ref()?;
                let when = not_before.map(|start| format!(" for {start:.0}")).unwrap_or_default();
                let message = format!("AWS has scheduled {what} on the instance{when}");
                Some(
                    Wish::new(Cause::Maintenance, label, "InstanceUnhealthy", message)
                        .by(not_before.map(|it| before(it, MARGIN))),
                )
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use tenon_cloud::{Check, ScheduledEvent};

    use super::*;
    use crate::testing::at;

    #[test]
    fn ec2s_list_can_put_off_and_cancel_what_the_queue_announced() {
        let deadlines = |notices: &Notices| notices.maintenance().map(|wish| wish.deadline).collect::<Vec<_>>();
        let announced = Notices::default().with_announcement(Some(at(1000))).with_health(None);
        assert_eq!(deadlines(&announced), [Some(at(940))]);
        let check = Check { status: "ok".into(), failing_since: None };
        let events = vec![ScheduledEvent { code: "instance-stop".into(), not_before: Some(at(9000)) }];
        let health = Health { instance: "i-1".into(), instance_check: check.clone(), system_check: check, events };
        let put_off = announced.with_health(Some(&health));
        assert_eq!(deadlines(&put_off), [Some(at(8940))]);
        assert_eq!(put_off.with_health(None), Notices::default());
    }
}
