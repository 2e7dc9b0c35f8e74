//! Status conditions, as the `operator_<kind>_status_condition_*` families.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use jiff::Timestamp;
use tenon_api::{Condition, ConditionStatus};
use tenon_metrics::{
    Counter, Histogram, Metrics,
    page::{Page, Series},
};
use tenon_model::Snapshot;
use tenon_policy::time::elapsed;

use crate::runtime::events::{Event, Subject};

struct Kind {
    count: &'static str,
    age: &'static str,
    transitions: Counter,
    lasted: Histogram,
    read: for<'a> fn(&'a Snapshot) -> Vec<Reading<'a>>,
    subject: fn(&Snapshot, &str) -> Option<Subject>,
}

macro_rules! kind {
    ($name:literal, $objects:ident, $subject:expr, $read:expr) => {
        Kind {
            count: concat!("operator_", $name, "_status_condition_count"),
            age: concat!("operator_", $name, "_status_condition_current_status_seconds"),
            transitions: Counter::new(
                concat!("operator_", $name, "_status_condition_transitions"),
                "Changes of status",
            ),
            lasted: Histogram::seconds(
                concat!("operator_", $name, "_status_condition_transition_seconds"),
                "How long a condition had a status before it changed",
            ),
            read: $read,
            subject: |snapshot, name| snapshot.$objects.get(name).map($subject),
        }
    };
}

static KINDS: [Kind; 4] = [
    kind!("nodeclaim", node_claims, |it| Subject::claim(it), |snapshot| {
        let claims = snapshot.node_claims.values();
        readings(claims.filter_map(|it| Some((&it.name, &it.status.as_ref()?.conditions))))
    }),
    kind!("nodepool", node_pools, |it| Subject::of(&it.object), |snapshot| {
        let pools = snapshot.node_pools.values();
        readings(pools.filter_map(|it| Some((&it.name, &it.object.status.as_ref()?.conditions))))
    }),
    kind!("ec2nodeclass", node_classes, |it| Subject::of(&it.object), |snapshot| {
        let classes = snapshot.node_classes.values();
        readings(classes.filter_map(|it| Some((&it.name, &it.object.status.as_ref()?.conditions))))
    }),
    kind!("node", nodes, |it| Subject::node(it), node_readings),
];

struct Reading<'a> {
    object: &'a str,
    condition: &'a str,
    status: ConditionStatus,
    reason: &'a str,
    message: &'a str,
    since: Option<Timestamp>,
}

fn readings<'a>(objects: impl Iterator<Item = (&'a String, &'a Vec<Condition>)>) -> Vec<Reading<'a>> {
    let all = objects.flat_map(|(name, conditions)| conditions.iter().map(move |condition| (name, condition)));
    all.map(|(object, it)| Reading {
        object,
        condition: &it.type_,
        status: it.status,
        reason: &it.reason,
        message: &it.message,
        since: Some(it.since()),
    })
    .collect()
}

fn spell(status: ConditionStatus) -> &'static str {
    match status {
        ConditionStatus::True => "True",
        ConditionStatus::False => "False",
        ConditionStatus::Unknown => "Unknown",
    }
}

fn node_readings(snapshot: &Snapshot) -> Vec<Reading<'_>> {
    let all = snapshot.nodes.values().flat_map(|node| node.conditions.iter().map(move |it| (&node.name, it)));
    all.map(|(object, it)| Reading {
        object,
        condition: &it.kind,
        status: [ConditionStatus::True, ConditionStatus::False]
            .into_iter()
            .find(|known| spell(*known) == it.status)
            .unwrap_or(ConditionStatus::Unknown),
        reason: &it.reason,
        message: "",
        since: it.since,
    })
    .collect()
}

pub(super) fn write(page: &mut Page, snapshot: &Snapshot, now: Timestamp) {
    for kind in &KINDS {
        let sample = |page: &mut Page, name, it: &Reading, value| {
            let labels =
                [("name", it.object), ("type", it.condition), ("status", spell(it.status)), ("reason", it.reason)];
            page.sample_with(name, &Series::default(), &labels, value);
        };
        let readings = (kind.read)(snapshot);
        page.gauge(kind.count, "1 for each condition of each object");
        readings.iter().for_each(|reading| sample(page, kind.count, reading, 1.0));
        page.gauge(kind.age, "How long a condition has had its status");
        readings.iter().for_each(|reading| sample(page, kind.age, reading, reading.age(now).as_secs_f64()));
    }
}

impl Reading<'_> {
    fn age(&self, now: Timestamp) -> Duration {
        self.since.map(|since| elapsed(since, now)).unwrap_or_default()
    }

    fn change_from(&self, before: ConditionStatus) -> String {
        let why = [self.reason, self.message].into_iter().filter(|text| !text.is_empty() && *text != self.condition);
        why.fold(format!("went from {} to {}", spell(before), spell(self.status)), |text, why| text + ": " + why)
    }
}

/// By a hash of kind, object and condition: its status, and since when it had that.
type Statuses = HashMap<u64, (ConditionStatus, Option<Timestamp>)>;

/// What the last look found.
#[derive(Default)]
pub(super) struct Transitions(Option<Statuses>);

impl Transitions {
    /// Counts what has changed since the last call. The first only takes note. A condition that is new gets no Event.
    pub(super) fn record(&mut self, snapshot: &Snapshot, metrics: &Metrics, now: Timestamp) -> Vec<Event> {
        let (mut current, mut events) = (HashMap::new(), Vec::new());
        for (index, kind) in KINDS.iter().enumerate() {
            for it in (kind.read)(snapshot) {
                let key = BuildHasherDefault::<DefaultHasher>::default().hash_one((index, it.object, it.condition));
                let before = self.0.as_ref().map(|known| known.get(&key).copied());
                if before.is_some_and(|before| before.is_none_or(|(status, _)| status != it.status)) {
                    metrics.count(
                        &kind.transitions,
                        &[("type", it.condition), ("status", spell(it.status)), ("reason", it.reason)],
                    );
                    if let Some(((status, _), subject)) = before.flatten().zip((kind.subject)(snapshot, it.object)) {
                        events.push(Event::normal(subject, it.condition, it.change_from(status)));
                    }
                    if let Some((status, Some(since))) = before.flatten() {
                        let lasted = elapsed(since, it.since.unwrap_or(now));
                        metrics.time(&kind.lasted, &[("type", it.condition), ("status", spell(status))], lasted);
                    }
                }
                current.insert(key, (it.status, it.since));
            }
        }
        self.0 = Some(current);
        events
    }
}
