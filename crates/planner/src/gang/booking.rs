//! The room that is booked for each request, less what its pods have taken.

use std::collections::BTreeMap;

use tenon_api::keys;
use tenon_model::{Machine, ObjectKey, Pod, PodTemplate, ProvisioningRequest, Seats, Snapshot};

/// What a live request holds.
pub struct Booking<'a> {
    pub request: &'a ProvisioningRequest,
    /// The machines that were launched for it, those on their way out included.
    pub members: Vec<Machine<'a>>,
    /// The pods that name it.
    pub consumers: Vec<&'a Pod>,
    /// The seats that no pod has taken yet, by the name of their machine. None is listed without one.
    pub free: BTreeMap<String, Seats>,
    /// By pod set.
    pub(super) templates: Vec<Option<&'a PodTemplate>>,
}

/// By the value of the label that their nodes carry.
pub struct Bookings<'a>(BTreeMap<String, Booking<'a>>);

impl<'a> Bookings<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let live = snapshot.provisioning_requests.values().filter(|request| request.is_live());
        let mut all: BTreeMap<_, _> =
            live.map(|request| (request.booking(), Booking::empty(snapshot, request))).collect();
        if all.is_empty() {
            return Self(all);
        }
        for machine in snapshot.machines() {
            let Some((name, seats)) = machine.claim.and_then(|claim| claim.seats()) else { continue };
            if let Some(booking) = all.get_mut(name) {
                booking.members.push(machine);
                booking.free.extend((!machine.is_deleting()).then(|| (machine.name().to_owned(), seats)));
            }
        }
        for pod in snapshot.pods.values() {
            let request = pod.request().and_then(|key| snapshot.provisioning_requests.get(&key));
            if let Some(booking) = request.and_then(|request| all.get_mut(&request.booking())) {
                booking.consumers.push(pod);
            }
        }
        all.values_mut().for_each(Booking::seat_consumers);
        Self(all)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Booking<'a>> {
        self.0.values()
    }

    pub fn named(&self, booking: &str) -> Option<&Booking<'a>> {
        self.0.get(booking)
    }

    pub(super) fn of_request(&self, request: &ObjectKey) -> Option<&Booking<'a>> {
        self.iter().find(|booking| booking.request.key == *request)
    }

    /// Whether a machine must stay cordoned: it was launched for a request whose pods are not ready to take it.
    pub fn is_closed(&self, machine: &Machine<'_>) -> bool {
        let is_open = |booking: &Booking<'_>| {
            let waits_for_pods = booking.request.parameters.as_ref().is_ok_and(|parameters| parameters.hold_nodes);
            booking.request.is_provisioned() && !(waits_for_pods && booking.consumers.is_empty())
        };
        machine.claim.and_then(|claim| claim.seats()).is_some_and(|(name, _)| !self.named(name).is_some_and(is_open))
    }

    /// Whether only its own request's pods may be planned onto a machine.
    pub(super) fn keeps_out(&self, machine: &Machine<'_>) -> bool {
        let is_open = machine.node.is_some_and(|node| !node.annotations.contains_key(keys::HELD));
        machine.claim.is_some_and(|claim| claim.seats().is_some() && !(is_open && claim.is_initialized()))
    }
}

impl<'a> Booking<'a> {
    fn empty(snapshot: &'a Snapshot, request: &'a ProvisioningRequest) -> Self {
        let template = |name: &String| snapshot.pod_templates.get(&request.key.sibling(name)).map(|it| &**it);
        Self {
            request,
            members: Vec::new(),
            consumers: Vec::new(),
            free: if request.attempt.stands { request.attempt.seats.clone() } else { BTreeMap::new() },
            templates: request.object.spec.pod_sets.iter().map(|set| template(&set.pod_template_ref.name)).collect(),
        }
    }

    /// Each bound pod takes a seat: on its own node if it can, else the last that is left, since it needs that no more.
    fn seat_consumers(&mut self) {
        let mut elsewhere = Vec::new();
        for (pod, node) in self.consumers.iter().filter_map(|pod| Some((*pod, pod.node_name.as_ref()?))) {
            if !self.free.get_mut(node).is_some_and(|seats| take_seat(seats, &self.templates, pod)) {
                // A pod that has ended may have a successor, which must not take a second seat.
                elsewhere.extend(pod.is_active().then_some(pod));
            }
        }
        for pod in elsewhere {
            self.free.values_mut().rev().any(|seats| take_seat(seats, &self.templates, pod));
        }
        self.free.retain(|_, seats| seats.iter().any(|count| *count > 0));
    }
}

/// A seat of a pod set that the pod resembles, or of any if it resembles none: admission may have added a sidecar.
fn take_seat(seats: &mut Seats, templates: &[Option<&PodTemplate>], pod: &Pod) -> bool {
    let resembles = |template: &Option<&PodTemplate>| {
        template
            .is_some_and(|it| it.pod.shape.requests == pod.shape.requests && it.pod.shape.claims == pod.shape.claims)
    };
    let is_known = templates.iter().any(resembles);
    let seat =
        seats.iter_mut().zip(templates).find(|(count, template)| **count > 0 && (!is_known || resembles(template)));
    seat.map(|(count, _)| *count -= 1).is_some()
}
