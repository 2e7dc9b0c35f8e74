//! Finds room for the gangs that wait, each whole or not at all.
//!
//! All of them are placed in one scene, which holds a copy of each gang's pods for each domain that it may use. A trial
//! is a solve on a clone of the state, and the state of the trial that wins goes on to the next gang. So the work grows
//! with the number of gangs, and not with its square.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_api::keys;
use tenon_model::{ObjectKey, Pod, RequestClass, Seats};

use super::{
    Booking, Denial, Grant,
    booking::is_unopened,
    chain::{Chain, PLANNED},
    domain::{Domain, Region},
    quota::{self, Quotas},
    spare::Spares,
    stand_ins,
};
use crate::{
    Blocker, Options, Placement, Plan, Refusal, diagnose, launch, provision,
    scene::{PodRef, Scene, State},
    solve::{self, Bin, Effort, Solver},
    warnings,
};

pub(super) type Answer<'b, 'a> = (&'b Booking<'a>, Result<Grant, Denial>);

/// Answers `waiting`, the most urgent first and then in their order. `others` are the ordinary pods that need a node.
pub(super) fn find<'b, 'a>(
    chain: &Chain<'_>,
    quotas: &mut Quotas<'_>,
    waiting: Vec<&'b Booking<'a>>,
    others: &[Arc<Pod>],
) -> Vec<Answer<'b, 'a>> {
    let (mut answers, mut asks) = (Vec::new(), Vec::new());
    let region = chain.region();
    let domains = if waiting.is_empty() { Vec::new() } else { region.domains() };
    for booking in waiting {
        let obstacle = booking.gang.obstacle.clone();
        match obstacle.or_else(|| quotas.check(&booking.gang, &quota::demand(booking)).err()) {
            Some(obstacle) => answers.push((booking, Err(Denial::Held(obstacle)))),
            None => asks.push(Ask::new(booking, region, &domains)),
        }
    }
    if asks.is_empty() {
        return answers;
    }

    let options = options_for_gangs(&chain.options);
    let occupants = chain.occupants(&options);
    let copies = asks.iter().flat_map(|ask| ask.tiers.iter().flatten()).flat_map(|(_, pods)| pods);
    let pods: Vec<&Pod> = occupants.iter().chain(others).chain(copies).map(Arc::as_ref).collect();
    let machines = chain.settled.machines();
    let (scene, state) = Scene::new(&chain.settled, chain.catalog, &options, &machines, &pods);
    let mut search = Search::new(chain, &scene, state);

    search.seat(search.refs(&occupants));
    // Nodes that are starting were bought for some of these. The rest compete for the limits, by priority.
    let mut homeless = search.seat(search.refs(others));
    let least_urgent = homeless.iter().map(|&pod| search.priority(pod)).min().filter(|_| !scene.limits.is_empty());
    let asks = asks.iter().map(|ask| (search.priority_of(ask), ask)).sorted_by_key(|(priority, _)| Reverse(*priority));
    for (priority, ask) in asks {
        if least_urgent.is_some() {
            let urgent = homeless.extract_if(.., |pod| search.priority(*pod) > priority).collect();
            search.set_aside(urgent);
        }
        let (gang, demand) = (&ask.booking.gang, quota::demand(ask.booking));
        let mut answer = quotas.check(gang, &demand).map_err(Denial::Held).and_then(|()| search.answer(ask));
        if let Ok(grant) = &mut answer {
            quotas.charge(gang, &demand);
            grant.outranks_pods = least_urgent.is_some_and(|least| priority > least);
        }
        answers.push((ask.booking, answer));
    }
    answers
}

fn options_for_gangs(options: &Options) -> Options {
    let mut options = Options { assume_probes_succeed: true, ..options.clone() };
    // A brake that lets one node through would let a larger gang through never.
    for throttle in options.throttles.values_mut() {
        throttle.max_nodes = throttle.max_nodes.filter(|most| *most == 0);
    }
    options
}

/// The pods of a gang's minimum that have no node, real ones and stand-ins, each with the index of its pod set.
pub(super) fn lacking_pods(Booking { gang, minimum, .. }: &Booking<'_>) -> Vec<(usize, Arc<Pod>)> {
    let no_template = Arc::default();
    let sets = gang.sets.iter().zip(&minimum.needs).enumerate().flat_map(|(index, (set, need))| {
        let name = gang.id.part.iter().chain([&set.name]).join("-");
        let count = need.absent.min(tenon_model::gang::MOST_PODS);
        let absent = stand_ins(set.template.as_ref().unwrap_or(&no_template), &gang.id.key, &name, count);
        need.pods.iter().copied().cloned().chain(absent).map(move |pod| (index, pod))
    });
    sets.collect()
}

/// What one gang asks for.
struct Ask<'b, 'a> {
    booking: &'b Booking<'a>,
    set_of: BTreeMap<ObjectKey, usize>,
    /// The domains to try, each with the gang's pods confined to it.
    tiers: Vec<Vec<(Domain, Vec<Arc<Pod>>)>>,
}

impl<'b, 'a> Ask<'b, 'a> {
    fn new(booking: &'b Booking<'a>, region: Region<'_, '_>, domains: &[Domain]) -> Self {
        let lacking = lacking_pods(booking);
        let set_of = lacking.iter().map(|(set, pod)| (pod.key.clone(), *set)).collect();
        let pods = region.keep_together(&booking.gang, lacking.into_iter().map(|(_, pod)| pod).collect());
        let confine = |domain: Domain| {
            let pods = domain.confine(&pods);
            (domain, pods)
        };
        let tiers =
            region.tiers(&booking.gang, domains).into_iter().map(|tier| tier.into_iter().map(confine).collect());
        Self { booking, set_of, tiers: tiers.collect() }
    }

    fn may_launch(&self) -> bool {
        self.booking.gang.request.is_none_or(|request| request.class == Some(RequestClass::AtomicScaleUp))
    }

    fn seats(&self, pods: &[ObjectKey]) -> Seats {
        let mut seats = vec![0; self.booking.gang.sets.len()];
        pods.iter().filter_map(|pod| self.set_of.get(pod)).for_each(|&set| seats[set] += 1);
        seats
    }
}

/// One gang placed in one domain, as far as it fits.
struct Trial<'t, 's, 'a> {
    domain: &'t Domain,
    pods: &'t [Arc<Pod>],
    /// Its bins are the nodes that this gang would launch.
    solver: Solver<'s, 'a>,
    /// The new nodes of earlier gangs, by their number, with the pods that this one puts there.
    shared: Vec<(usize, Bin)>,
    left_out: usize,
}

struct Search<'c, 's, 'a> {
    chain: &'c Chain<'c>,
    scene: &'s Scene<'a>,
    /// With the room of every gang that has been granted so far.
    state: State,
    spares: Spares,
    /// By the address of each pod.
    places: FxHashMap<*const Pod, Result<PodRef, &'s Blocker>>,
}

impl<'c, 's, 'a> Search<'c, 's, 'a> {
    fn new(chain: &'c Chain<'c>, scene: &'s Scene<'a>, state: State) -> Self {
        let usable = scene.pods().map(|pod| (std::ptr::from_ref(scene.pod(pod)), Ok(pod)));
        let rejected = scene.rejected.iter().map(|(pod, blocker)| (std::ptr::from_ref(*pod), Err(blocker)));
        let spares = Spares::new(chain.plan.nodes.len());
        Self { chain, scene, state, spares, places: usable.chain(rejected).collect() }
    }

    fn refs(&self, pods: &[Arc<Pod>]) -> Vec<PodRef> {
        pods.iter().filter_map(|pod| self.places.get(&Arc::as_ptr(pod))?.ok()).collect()
    }

    fn priority(&self, pod: PodRef) -> i32 {
        self.scene.groups[pod.group].priority
    }

    fn priority_of(&self, ask: &Ask<'_, '_>) -> i32 {
        let pods = ask.tiers.iter().flatten().take(1).flat_map(|(_, pods)| self.refs(pods));
        pods.map(|pod| self.priority(pod)).max().unwrap_or(0)
    }

    fn without_launches(&self) -> Effort<'s> {
        Effort { buyable: self.scene.sites.none(), ..Effort::full(self.scene) }
    }

    /// Gives pods the room that there is for them on hosts, and returns the rest.
    fn seat(&mut self, pods: Vec<PodRef>) -> Vec<PodRef> {
        let solver =
            solve::solve(self.scene, self.state.clone(), &solve::demand(pods.into_iter()), self.without_launches());
        self.state = solver.state;
        solver.failed
    }

    /// Keeps as much of the limits as these pods will need.
    fn set_aside(&mut self, pods: Vec<PodRef>) {
        if !pods.is_empty() {
            let demand = solve::demand(pods.into_iter());
            self.state = solve::solve(self.scene, self.state.clone(), &demand, Effort::full(self.scene)).state;
        }
    }

    fn answer(&mut self, ask: &Ask<'_, '_>) -> Result<Grant, Denial> {
        let (region, gang) = (self.chain.region(), &ask.booking.gang);
        let mut nearest = None;
        for tier in &ask.tiers {
            let trials: Vec<_> = tier.iter().map(|(domain, pods)| self.try_in(ask, domain, pods)).collect();
            let Some(best) = trials.into_iter().min_by_key(|trial| (trial.left_out, self.price(trial))) else {
                continue;
            };
            if best.left_out > 0 {
                // A gang that fits nowhere at all has no better luck in one zone.
                let is_final = *best.domain == Domain::Anywhere;
                nearest = Some(best);
                if is_final {
                    break;
                }
                continue;
            }
            let plan = self.plan_of(&best);
            let has_zones = ask.tiers.len() > 1;
            if !(has_zones && *best.domain == Domain::Anywhere && region.ties_to_one_zone(gang, &plan)) {
                return self.grant(ask, best, plan);
            }
        }
        Err(self.deny(ask, nearest))
    }

    fn try_in<'t>(&mut self, ask: &Ask<'_, '_>, domain: &'t Domain, pods: &'t [Arc<Pod>]) -> Trial<'t, 's, 'a> {
        let (scene, refs) = (self.scene, self.refs(pods));
        let rejected = pods.len() - refs.len();
        let demand = solve::demand(refs.into_iter());
        let mut state = self.state.clone();
        let (effort, offered) = if ask.may_launch() {
            (Effort::full(scene), self.spares.for_demand(scene, &demand))
        } else {
            let is_running = |site: &usize| {
                let host = scene.sites.host(*site);
                host.expected.is_none() && !is_unopened(&host.machine)
            };
            state.open = scene.sites.those(state.open.ones().filter(is_running));
            (self.without_launches(), Vec::new())
        };
        let (numbers, bins): (Vec<_>, Vec<_>) = offered.into_iter().unzip();
        let mut solver = solve::solve_beside(scene, state, &bins, &demand, effort);
        let shared = numbers.into_iter().zip(solver.bins.drain(..bins.len())).collect();
        Trial { domain, pods, left_out: rejected + solver.failed.len(), solver, shared }
    }

    fn price(&self, trial: &Trial<'_, '_, '_>) -> u64 {
        let price = |bin: &Bin| self.scene.offers()[bin.chosen].price.micros().saturating_mul(bin.nodes.len() as u64);
        trial.solver.bins.iter().map(price).fold(0, u64::saturating_add)
    }

    fn plan_of(&self, trial: &Trial<'_, '_, '_>) -> Plan {
        let (scene, solver) = (self.scene, &trial.solver);
        let key = |&pod: &PodRef| scene.pod(pod).key.clone();
        let shared = trial.shared.iter().map(|(number, bin)| Placement {
            name: format!("{PLANNED}{number}"),
            claim: None,
            pods: bin.nodes.iter().flatten().map(key).collect(),
        });
        let mut existing = provision::placements(scene, solver);
        existing.extend(shared.filter(|placement| !placement.pods.is_empty()));
        Plan {
            nodes: launch::new_nodes(scene, solver, scene.options.fallback_price_ratio),
            existing,
            unplaced: Vec::new(),
            warnings: warnings::of_plan(scene, solver, self.chain.catalog),
            binding_order: solver.order.iter().map(key).collect(),
        }
    }

    fn grant(&mut self, ask: &Ask<'_, '_>, trial: Trial<'_, '_, '_>, mut plan: Plan) -> Result<Grant, Denial> {
        let gang = &ask.booking.gang;
        let probe = plan.warnings.iter().find(|warning| warning.reason == "ProbeNode");
        if let Some(probe) = probe.filter(|_| self.scene.options.only_unschedulable) {
            return Err(Denial::AwaitingProbe {
                doubt: probe.message.clone(),
                stand_ins: self.probe_pods(ask, &trial),
            });
        }
        plan.warnings.extend(self.chain.region().doubt(gang, trial.domain, &plan));
        for node in &mut plan.nodes {
            let counts = ask.seats(&node.pods).iter().join(",");
            let node = Arc::make_mut(&mut node.spec);
            node.labels.insert(keys::BOOKED_FOR.to_owned(), gang.booking.clone());
            node.annotations.insert(keys::SEATS.to_owned(), counts);
        }
        let seats = plan.existing.iter().map(|node| (node.name.clone(), ask.seats(&node.pods))).collect();

        let Trial { domain, pods, solver, shared, .. } = trial;
        self.spares.update(shared);
        self.spares.add(self.scene, &solver.bins, &plan.nodes);
        let open = std::mem::take(&mut self.state.open);
        self.state = solver.state;
        self.state.open = open;
        Ok(Grant { plan, seats, zone: domain.zone().map(str::to_owned), pods: pods.to_vec(), outranks_pods: false })
    }

    /// A stand-in for one pod of each kind whose nodes are in doubt.
    fn probe_pods(&self, ask: &Ask<'_, '_>, trial: &Trial<'_, '_, '_>) -> Vec<Arc<Pod>> {
        let kinds =
            trial.solver.bins.iter().flat_map(|bin| bin.nodes.iter().take(1).flatten()).unique_by(|it| it.group);
        let (guesses, rest): (Vec<&PodRef>, Vec<_>) =
            kinds.partition(|pod| self.scene.launchable(pod.group).is_a_guess);
        let pods = if guesses.is_empty() { &rest[..rest.len().min(1)] } else { &guesses };
        let stand_in = |(index, &&pod): (usize, &&PodRef)| {
            stand_ins(self.scene.pod(pod), &ask.booking.gang.id.key, &format!("probe{index}"), 1)
        };
        pods.iter().enumerate().flat_map(stand_in).collect()
    }

    fn deny(&self, ask: &Ask<'_, '_>, nearest: Option<Trial<'_, '_, '_>>) -> Denial {
        let wanted = ask.set_of.len();
        let refusal = nearest.as_ref().and_then(|Trial { pods, solver, .. }| {
            let rejected = pods.iter().find_map(|pod| self.places.get(&Arc::as_ptr(pod))?.err());
            let failed = solver.failed.first().filter(|_| ask.may_launch());
            let diagnosed = || failed.map(|pod| diagnose::refusal(self.scene, solver, pod.group));
            rejected.map(|blocker| Refusal::from(blocker.clone())).or_else(diagnosed)
        });
        Denial::NoRoom {
            placed: nearest.as_ref().map_or(0, |trial| wanted.saturating_sub(trial.left_out)),
            wanted,
            zone: nearest.and_then(|trial| trial.domain.zone().map(str::to_owned)),
            refusal: Arc::new(refusal.unwrap_or_else(|| Blocker::NoRoom.into())),
        }
    }
}
