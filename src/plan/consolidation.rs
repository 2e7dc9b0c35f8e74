//! `tenon plan --consolidate`: the moves that would make the running fleet cheaper.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use tenon_api::keys;
use tenon_model::{CapacityType, ObjectKey, ObjectRef, Price, Snapshot};
use tenon_planner::{
    Warning,
    disruption::{self, Reason, Rehearsal},
};

use super::report::Node;
use crate::output::table::{self, Column::Left, Column::Right};
use crate::output::{FAINT, HEADING, paragraph, printable, words};

/// Fields may be added here, and never changed or removed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Consolidation<'a> {
    moves: Vec<Move<'a>>,
    stays: Vec<Stay<'a>>,
    price_per_hour_before: f64,
    price_per_hour_after: f64,
    saving_per_hour: f64,
    /// False if the search was cut short, and more might be saved.
    at_rest: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Move<'a> {
    reason: Reason,
    remove: Vec<Removed<'a>>,
    /// How many of those the budget lets go at a time.
    at_once: usize,
    launch: Vec<Launched<'a>>,
    evicts: &'a [ObjectKey],
    saving_per_hour: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Removed<'a> {
    name: &'a str,
    instance_type: &'a str,
}

/// A later move may remove it again, under this name.
#[derive(Serialize)]
struct Launched<'a> {
    name: &'a str,
    #[serde(flatten)]
    node: Node<'a>,
}

#[derive(Serialize)]
struct Stay<'a> {
    name: &'a str,
    reason: &'static str,
    message: String,
}

impl<'a> Consolidation<'a> {
    pub(super) fn new(before: &'a Snapshot, rehearsal: &'a Rehearsal) -> Self {
        // Moves name a machine by its NodeClaim, and people know it by its Node.
        let mut known = BTreeMap::new();
        for machine in before.machines() {
            let name = machine.claim.map_or(machine.name(), |claim| &claim.name);
            known.insert(name, (machine.name(), machine.label(keys::INSTANCE_TYPE).unwrap_or_default()));
        }
        for (name, node) in rehearsal.moves.iter().flat_map(|(made, names)| names.iter().zip(&made.launch)) {
            known.insert(name, (name, &node.choice.instance_type));
        }
        let identify = |name: &'a String| known.get(name.as_str()).copied().unwrap_or((name, ""));
        let describe = |(made, names): &'a (disruption::Move, Vec<String>)| Move {
            reason: made.reason,
            at_once: made.remove.len(),
            remove: made
                .all_removed()
                .map(identify)
                .map(|(name, instance_type)| Removed { name, instance_type })
                .collect(),
            launch: names
                .iter()
                .zip(&made.launch)
                .map(|(name, node)| Launched { name, node: Node::new(node) })
                .collect(),
            evicts: &made.pods,
            saving_per_hour: made.saving().dollars(),
        };
        let stays = rehearsal
            .stays
            .iter()
            .filter(|(name, _)| before.node_claims.contains_key(*name) || before.nodes.contains_key(*name));
        let stay = |(name, why): (_, &disruption::Stay)| Stay {
            name: identify(name).0,
            reason: why.reason(),
            message: why.to_string(),
        };
        Self {
            moves: rehearsal.moves.iter().map(describe).collect(),
            stays: stays.map(stay).collect(),
            price_per_hour_before: rehearsal.price_before.dollars(),
            price_per_hour_after: rehearsal.price_after.dollars(),
            saving_per_hour: rehearsal.price_before.saturating_sub(rehearsal.price_after).dollars(),
            at_rest: rehearsal.is_at_rest,
        }
    }

    pub(super) fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.moves.is_empty() {
            writeln!(out, "{HEADING}Moves{HEADING:#}")?;
            let columns = [Left("REMOVE"), Left("OF TYPE"), Left("LAUNCH"), Right("SAVES PER HOUR"), Left("EVICTS")];
            table::write(out, 2, columns, self.moves.iter().map(Move::row))?;
            writeln!(out)?;
        }
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        self.stays.iter().for_each(|stay| by_cause.entry((stay.reason, &stay.message)).or_default().push(stay.name));
        if !by_cause.is_empty() {
            writeln!(out, "{HEADING}Nodes that stay{HEADING:#}")?;
            for ((reason, message), names) in by_cause {
                writeln!(out, "  {}  {FAINT}{reason}{FAINT:#}", printable(&few(&names)))?;
                paragraph(out, 4, message)?;
            }
            writeln!(out)?;
        }
        writeln!(out, "{HEADING}{}{HEADING:#}", self.summary())
    }

    fn summary(&self) -> String {
        let [before, after, saving] =
            [self.price_per_hour_before, self.price_per_hour_after, self.saving_per_hour].map(Price::from_dollars);
        if self.moves.is_empty() {
            return format!("Nothing to consolidate. The pools' nodes cost {}.", words::cost(before));
        }
        let (moves, share) = (
            words::counted(self.moves.len(), "move"),
            100.0 * saving.dollars() / before.dollars().max(f64::MIN_POSITIVE),
        );
        let (before, after) = (words::hourly(before), words::hourly(after));
        let more = if self.at_rest { "" } else { " The search stopped there; further moves may save more." };
        format!("{moves} would save {} ({share:.0}%): from {before} an hour to {after}.{more}", words::cost(saving))
    }
}

impl Move<'_> {
    fn row(&self) -> [String; 5] {
        let pace =
            if self.at_once < self.remove.len() { format!(", {} at a time", self.at_once) } else { String::new() };
        [
            few(&self.remove.iter().map(|node| node.name).collect::<Vec<_>>()) + &pace,
            tally(self.remove.iter().map(|node| node.instance_type)),
            tally(self.launch.iter().map(|launched| launched.node.instance_type)),
            words::hourly(Price::from_dollars(self.saving_per_hour)),
            words::pods(self.evicts),
        ]
    }
}

fn few(names: &[&str]) -> String {
    match names {
        [first, rest @ ..] if rest.len() > 1 => format!("{first} and {} more", rest.len()),
        _ => names.join(", "),
    }
}

/// `2 g5.xlarge, 1 m6i.large`.
fn tally<'a>(types: impl Iterator<Item = &'a str>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    types.for_each(|name| *counts.entry(name).or_default() += 1);
    counts.iter().map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

/// Files hold no spot prices, so a dump's spot nodes look dearer than they are.
pub(super) fn spot_price_warnings(snapshot: &Snapshot) -> Vec<Warning> {
    let machines = snapshot.machines();
    let spot = machines.iter().filter(|it| it.label(keys::CAPACITY_TYPE) == Some(CapacityType::Spot.as_str()));
    let mut by_pool = BTreeMap::<&str, usize>::new();
    spot.filter_map(|it| it.label(keys::NODE_POOL)).for_each(|pool| *by_pool.entry(pool).or_default() += 1);
    let warning = |(pool, count)| Warning {
        object: ObjectRef::cluster("NodePool", pool),
        reason: "SpotPricedAsOnDemand",
        message: format!(
            "it has {}, priced here as on-demand, so costs and savings are overstated; --from-cluster reads spot prices",
            words::counted(count, "spot node")
        ),
    };
    by_pool.into_iter().map(warning).collect()
}
