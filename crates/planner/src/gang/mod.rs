//! Room for more than single pods: gangs, CapacityBuffers and static pools.
//!
//! A gang is a ProvisioningRequest or a scheduler's group. Its pods that do not exist yet are planned as stand-ins, so
//! they obey every rule that real pods do.
//!
//! | Module | Job |
//! |---|---|
//! | `minimum` | which of a gang's pods must get a node together |
//! | `booking` | the room that a gang holds, and what is left of it |
//! | `room` | finds room for the gangs that wait, within `quota` and a `domain`, sharing `spare` room; answers with a `grant` |
//! | `members` | plans a gang's real pods, or holds them back |
//! | `fixed`, `buffer` | static pools and buffers |
//! | `chain`, `outlook` | several plans in a row, as one |

mod booking;
mod buffer;
mod chain;
mod domain;
mod fixed;
mod grant;
mod members;
mod minimum;
mod outlook;
mod quota;
mod room;
mod spare;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_api::nodeclaim::DRIFTED;
use tenon_catalog::Catalog;
use tenon_model::{ObjectKey, Pod, ProvisioningRequest, Snapshot, gang::Obstacle};

pub use self::{
    booking::{Booking, Bookings},
    buffer::Headroom,
    domain::home_zone,
    fixed::static_pools,
    grant::{Denial, Grant},
    outlook::{Outlook, Verdict},
};
use self::{
    chain::Chain,
    outlook::{Waiting, outlook},
    quota::Quotas,
};
use crate::Options;

/// [`crate::plan`] for a live cluster: it honours bookings, and fills static pools and buffers too. Gangs that still
/// wait are left to [`answers`], since their nodes come all together or not at all.
pub fn plan(snapshot: &Snapshot, catalog: &Catalog, options: &Options) -> Outlook {
    outlook(snapshot, catalog, options, Waiting::LeftOut)
}

/// [`plan`], with the nodes of the gangs that still wait.
pub fn preview(snapshot: &Snapshot, catalog: &Catalog, options: &Options) -> Outlook {
    outlook(snapshot, catalog, options, Waiting::Launched)
}

/// Finds room for each of `waiting`, by priority and then in their order. A grant may count on those before it.
pub fn answers<'b, 'a>(
    snapshot: &Snapshot,
    catalog: &Catalog,
    options: &Options,
    bookings: &Bookings<'a>,
    waiting: Vec<&'b Booking<'a>>,
) -> Vec<(&'b Booking<'a>, Result<Grant, Denial>)> {
    let mut chain = Chain::new(snapshot, catalog, options, bookings);
    let mut quotas = Quotas::new(&snapshot.gangs.volcano_queues, bookings);
    let others = members::ordinary(&mut chain, bookings, &mut quotas);
    room::find(&chain, &mut quotas, waiting, &others)
}

/// What a request would get if it were the only one that waits.
pub fn answer(
    snapshot: &Snapshot,
    catalog: &Catalog,
    options: &Options,
    request: &ProvisioningRequest,
) -> Result<Grant, Denial> {
    let bookings = Bookings::of(snapshot);
    let own = bookings.named(&request.booking()).into_iter().collect();
    let answer = answers(snapshot, catalog, options, &bookings, own).pop().map(|(_, answer)| answer);
    answer.unwrap_or(Err(Denial::Held(Obstacle::MissingGroup { blocks_binding: true })))
}

/// Whether the seats that a gang has on nodes that were not launched for it are still free.
pub fn still_fits(
    snapshot: &Snapshot,
    catalog: &Catalog,
    options: &Options,
    bookings: &Bookings<'_>,
    booking: &Booking<'_>,
) -> bool {
    booking.attempt.seats.is_empty()
        || Chain::new(snapshot, catalog, options, bookings).has_borrowed_seats_free(booking)
}

/// The machines that hold booked or spare room, by name, each with the object that it holds it for. Consolidation must
/// neither remove nor fill them. A buffer keeps no drifted node: it is refilled once that has gone.
pub fn reserved(snapshot: &Snapshot, catalog: &Catalog, options: &Options) -> BTreeMap<String, String> {
    let mut reserved = BTreeMap::new();
    if options.fill_buffers && !snapshot.capacity_buffers.is_empty() {
        for (key, headroom) in plan(snapshot, catalog, options).buffers {
            reserved.extend(headroom.hosts.into_iter().map(|name| (name, format!("CapacityBuffer {key}"))));
        }
        for machine in snapshot.machines().iter().filter(|it| it.claim.is_some_and(|claim| claim.is(DRIFTED))) {
            reserved.remove(machine.name());
        }
    }
    reserved.extend(booked(snapshot));
    reserved
}

/// Of the [`reserved`] machines, those that hold room for a gang or a request.
pub fn booked(snapshot: &Snapshot) -> BTreeMap<String, String> {
    let bookings = Bookings::of(snapshot);
    bookings.iter().flat_map(|it| it.free.keys().map(|name| (name.clone(), it.gang.id.to_string()))).collect()
}

/// The pending pods of the gangs that cannot start yet. Room that would fit some of them is of no use to any.
pub(crate) fn held_back(snapshot: &Snapshot, options: &Options) -> BTreeSet<ObjectKey> {
    let bookings = Bookings::of(snapshot);
    let waiting = bookings.all().iter().filter(|it| !it.has_its_minimum() && !members::is_disregarded(it, options));
    waiting.flat_map(|it| it.gang.pods()).filter(|pod| pod.is_pending()).map(|pod| pod.key.clone()).collect()
}

/// Pods like `template`, named `<owner>:<group>-<index>`. No real pod has a colon in its name.
fn stand_ins(template: &Pod, owner: &ObjectKey, group: &str, count: usize) -> Vec<Arc<Pod>> {
    let pod = |index| Pod {
        key: owner.sibling(format!("{}:{group}-{index}", owner.name)),
        labels: Arc::clone(&template.labels),
        shape: Arc::clone(&template.shape),
        volume_claims: template.volume_claims.clone(),
        unschedulable: true,
        ..Pod::default()
    };
    (0..count).map(pod).map(Arc::new).collect()
}

fn keys_of(pods: &[Arc<Pod>]) -> BTreeSet<&ObjectKey> {
    pods.iter().map(|pod| &pod.key).collect()
}
