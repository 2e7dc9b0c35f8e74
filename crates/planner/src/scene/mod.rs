//! A snapshot, prepared for placing pods.
//!
//! A *site* is somewhere a pod could go: an [`Offer`] (one way to buy a node from one pool) or a [`Host`] (a node that
//! exists or is starting). Each rule that does not depend on other pods is evaluated once into a set of sites, for a
//! whole [`Group`] of equal pods. A scene never changes; what placing pods changes is in a [`State`].

mod device_needs;
mod dimensions;
mod empty_nodes;
mod flavors;
mod forecast;
mod gpu_shares;
mod groups;
mod hosts;
mod ladder;
mod launchable;
mod limits;
mod market;
mod needs;
mod overlays;
mod probes;
mod selections;
mod shortlist;
mod sites;
mod state;
mod topology;
mod volumes;

use std::{cell::OnceCell, collections::BTreeSet};

use tenon_catalog::{Catalog, ClassTypes};
use tenon_dra::Allocator;
use tenon_model::{Machine, Pod, Snapshot};

pub(crate) use self::{
    device_needs::{DeviceNeedId, DeviceNeeds, DeviceSetId, NeedCounts},
    dimensions::Dimensions,
    empty_nodes::EmptyNodes,
    gpu_shares::annotation_of,
    groups::{Group, PodRef, Preference},
    hosts::Host,
    launchable::Launchable,
    limits::Limits,
    market::{Market, Offer},
    probes::{PROBES, Taken},
    sites::{NAME_FIELD, SiteSet, Sites},
    state::State,
    topology::{Residence, Rule, RuleKind, Topology},
};
use self::{market::Types, selections::Selections};
use crate::{Blocker, Options, admission::LoneJobs, predict::Predictor};

pub(crate) struct Scene<'a> {
    pub snapshot: &'a Snapshot,
    pub options: &'a Options,
    /// In the order in which they are placed.
    pub groups: Vec<Group<'a>>,
    /// Pods that no node can help, whatever the pools offer.
    pub rejected: Vec<(&'a Pod, Blocker)>,
    pub dimensions: Dimensions,
    pub sites: Sites<'a>,
    pub empty_nodes: EmptyNodes,
    pub device_needs: DeviceNeeds<'a>,
    pub limits: Limits<'a>,
    pub topology: Topology,
    /// The questions that starting nodes were launched to answer.
    pub probed: BTreeSet<String>,
    pub lone_jobs: OnceCell<LoneJobs>,
    selections: Selections,
}

impl<'a> Scene<'a> {
    /// Prepares to place `pods`. One that has a node stands for the successor that it will get if it is evicted.
    pub(crate) fn new(
        snapshot: &'a Snapshot,
        catalog: &'a Catalog,
        options: &'a Options,
        machines: &[Machine<'a>],
        pods: &[&'a Pod],
    ) -> (Self, State) {
        let classes = snapshot.node_classes.values();
        let types: Types = classes.map(|class| (&*class.name, ClassTypes::new(catalog, &class.object))).collect();
        let mut device_needs = DeviceNeeds::new(&snapshot.devices, Allocator::new(&snapshot.devices));
        let mut selections = Selections::new(snapshot);
        let (mut groups, rejected) = groups::form(snapshot, options, pods, &mut selections, &mut device_needs);
        let dimensions = Dimensions::of(groups.iter().map(|group| &group.requests));
        let predictor = Predictor::new(snapshot, catalog).with_overlays(options.use_overlays);
        let predictor = predictor.for_pods(groups.iter().map(|group| &*group.shape));

        let market = Market::new(snapshot, options, &types, &predictor, &flavors::mentions(snapshot, &groups));
        let mut hosts = hosts::all(snapshot, options, machines, &types, &predictor);
        let overlays = overlays::Overlays::new(snapshot, options);
        hosts.iter_mut().for_each(|host| host.set_price(catalog, &overlays));
        let sites = Sites::new(market, hosts);
        groups::locate(&mut groups, snapshot, &dimensions, &sites, &mut device_needs);
        let empty_nodes = EmptyNodes::new(snapshot, &dimensions, &sites, &mut device_needs);
        let limits = Limits::new(snapshot, options, &sites);
        let topology = Topology::new(snapshot, &mut groups, &selections, &sites);

        let mut scene = Self {
            snapshot,
            options,
            groups,
            rejected,
            dimensions,
            sites,
            empty_nodes,
            device_needs,
            limits,
            topology,
            probed: BTreeSet::new(),
            lone_jobs: OnceCell::new(),
            selections,
        };
        scene.probed = scene.open_probes();
        scene.put_groups_in_order();
        let state = State::new(&scene);
        (scene, state)
    }

    pub(crate) fn offers(&self) -> &[Offer<'a>] {
        &self.sites.market.offers
    }

    pub(crate) fn pod(&self, pod: PodRef) -> &'a Pod {
        self.groups[pod.group].pods[pod.index]
    }

    /// Every pod, in the order of the groups.
    pub(crate) fn pods(&self) -> impl Iterator<Item = PodRef> {
        let sizes = self.groups.iter().map(|group| group.pods.len()).enumerate();
        sizes.flat_map(|(group, pods)| (0..pods).map(move |index| PodRef { group, index }))
    }

    /// Urgent first; then those that others lean on; then those with the least choice; then the largest.
    fn put_groups_in_order(&mut self) {
        let mut groups = std::mem::take(&mut self.groups);
        groups.sort_by_cached_key(|group| {
            let leans = group.rules.iter().any(|rule| rule.kind == RuleKind::Near);
            let wants_devices =
                group.device_need.is_some() || group.requests.iter().any(|(name, _)| name.contains('/'));
            let bulk = (wants_devices, self.device_needs.bulk(group.device_need), self.dimensions.bulk(&group.size));
            (std::cmp::Reverse(group.priority), leans, self.topology.choice_of_domains(group), std::cmp::Reverse(bulk))
        });
        self.groups = groups;
    }
}
