//! Room for pods that do not exist yet: ProvisioningRequests, CapacityBuffers and static pools.
//!
//! Each is planned as stand-in pods by the ordinary [`crate::plan`], so it obeys every rule that real pods do. `stage`
//! runs several such plans one after another on one cluster. `request` finds a request its room, `booking` knows what
//! is left of that room, and `fixed` and `buffer` serve static pools and buffers.

mod booking;
mod buffer;
mod fixed;
mod request;
mod stage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_api::nodeclaim::DRIFTED;
use tenon_catalog::Catalog;
use tenon_model::{ObjectKey, Pod, ProvisioningRequest, Snapshot};

use self::stage::Stage;
pub use self::{
    booking::{Booking, Bookings},
    buffer::Headroom,
    fixed::{static_pools, surplus},
    request::{Denial, Grant},
};
use crate::{Blocker, Options, Plan, Refusal, Unplaced};

/// A plan, and what it means for each request and buffer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    pub plan: Plan,
    /// Only from [`preview`].
    pub requests: BTreeMap<ObjectKey, Result<Grant, Denial>>,
    pub buffers: BTreeMap<ObjectKey, Headroom>,
}

/// [`crate::plan`] for a live cluster: it honours bookings, and fills static pools and buffers too. Requests that still
/// wait are left to [`answer`], since their nodes come all together or not at all.
pub fn plan(snapshot: &Snapshot, catalog: &Catalog, options: &Options) -> Outlook {
    outlook(snapshot, catalog, options, false)
}

/// [`plan`], with the nodes of the requests that still wait.
pub fn preview(snapshot: &Snapshot, catalog: &Catalog, options: &Options) -> Outlook {
    outlook(snapshot, catalog, options, true)
}

/// Finds room for all of a waiting request's pods.
pub fn answer(
    snapshot: &Snapshot,
    catalog: &Catalog,
    options: &Options,
    request: &ProvisioningRequest,
) -> Result<Grant, Denial> {
    request::answer(&Stage::new(snapshot, catalog, options), request)
}

/// Whether the seats that a request has on nodes that were there before it are still free.
pub fn still_fits(snapshot: &Snapshot, catalog: &Catalog, options: &Options, request: &ProvisioningRequest) -> bool {
    request.attempt.seats.is_empty() || Stage::new(snapshot, catalog, options).seats_are_free(&request.key)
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
    for booking in Bookings::of(snapshot).iter() {
        let holder = format!("ProvisioningRequest {}", booking.request.key);
        reserved.extend(booking.free.keys().map(|name| (name.clone(), holder.clone())));
    }
    reserved
}

fn outlook(snapshot: &Snapshot, catalog: &Catalog, options: &Options, answers_requests: bool) -> Outlook {
    let is_plain = snapshot.provisioning_requests.is_empty()
        && snapshot.capacity_buffers.is_empty()
        && snapshot.node_pools.values().all(|pool| !pool.is_static());
    if is_plain {
        return Outlook { plan: crate::plan(snapshot, catalog, options), ..Outlook::default() };
    }
    let mut stage = Stage::new(snapshot, catalog, options);
    let mut outlook = Outlook::default();
    fixed::fill(&mut stage);

    let mut by_request = BTreeMap::<_, Vec<_>>::new();
    for pod in stage.take_homeless() {
        let request = pod.request().filter(|key| snapshot.provisioning_requests.contains_key(key));
        by_request.entry(request).or_default().push(pod);
    }
    let mut others = by_request.remove(&None).unwrap_or_default();
    for request in in_order_of_arrival(snapshot) {
        let pods = by_request.remove(&Some(request.key.clone())).unwrap_or_default();
        if request.is_provisioned() && request.class.is_some() {
            request::place_consumers(&mut stage, request, &pods);
            continue;
        }
        if answers_requests && request.is_waiting() && !request.attempt.stands {
            let answer = request::answer(&stage, request);
            request::commit(&mut stage, request, &answer);
            outlook.requests.insert(request.key.clone(), answer);
        }
        if !outlook.requests.contains_key(&request.key) {
            stage.plan.unplaced.extend(held_back(request, &pods, options));
        }
    }

    let buffers = buffer::Buffers::of(snapshot, options);
    others.extend(buffers.pods());
    let last = stage.try_out(&others, |_, _| {});
    outlook.plan = stage.finish(last);
    outlook.buffers = buffers.account(snapshot, &mut outlook.plan);
    outlook
}

/// The oldest first, and then by name.
pub fn in_order_of_arrival(snapshot: &Snapshot) -> Vec<&ProvisioningRequest> {
    let mut requests: Vec<_> = snapshot.provisioning_requests.values().map(Arc::as_ref).collect();
    requests.sort_by_key(|request| (request.created().is_none(), request.created()));
    requests
}

/// A launch for the pods of a request that has not been met would give the job a part of its nodes.
fn held_back(request: &ProvisioningRequest, pods: &[Arc<Pod>], options: &Options) -> Vec<Unplaced> {
    let state = match request.class {
        None => "is of a class that Tenon does not serve",
        Some(_) if request.is_waiting() => "is not provisioned yet",
        Some(_) => "has failed",
    };
    let refusal = Arc::new(Refusal::from(Blocker::Request(format!("its ProvisioningRequest {} {state}", request.key))));
    let waiting = pods.iter().filter(|pod| pod.is_pending() && (pod.unschedulable || !options.only_unschedulable));
    waiting.map(|pod| Unplaced { pod: pod.key.clone(), refusal: Arc::clone(&refusal) }).collect()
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
