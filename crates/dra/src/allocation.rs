//! The devices that a pod's claims would get on a node.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_model::NodeSelector;
use tenon_model::device::{Device, Reach};

use crate::cel::Selectors;
use crate::node::{NodeDevices, SharedUsage, View};
use crate::pool::{Charge, Dimension};
use crate::problem::{Problem, Want};
use crate::search::Solution;

const MEMORY: &str = "memory";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocation {
    /// For each claim and each of its requests, the index of the alternative that was used.
    pub choices: Vec<Vec<usize>>,
    pub devices: Vec<Pick>,
    /// An attribute that is unknown before launch and that a selector turns on. The real node may not fit.
    pub unknown: Option<Arc<str>>,
    /// Whether the claims would be tied to this node.
    pub node_local: bool,
    /// Otherwise, the nodes that could use them: those that pass all of these.
    pub reach: Vec<Arc<NodeSelector>>,
    /// Whether a chosen alternative picks its devices by their memory.
    pub asks_for_memory: bool,
    pub shares: Vec<Share>,
    charges: Vec<Charge>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pick {
    pub claim: usize,
    pub driver: Arc<str>,
    pub pool: Arc<str>,
    pub device: Arc<Device>,
    pub admin_access: bool,
}

/// The least that the chosen alternatives take of a node's total, whichever devices they get. Pods whose shares add up
/// to more than one cannot be on one node, so a packer can use these as a relaxation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub dimension: Dimension,
    pub fraction: f64,
}

impl Allocation {
    /// Takes the devices. `node` must be the one that the allocation was made for, or a clone of it.
    pub fn commit(&self, node: &mut NodeDevices, shared: &mut SharedUsage) {
        self.charges.iter().for_each(|charge| node.charge(shared, charge.cell, charge.amount));
    }

    /// How many devices of each driver are occupied.
    pub fn per_driver(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        self.devices
            .iter()
            .filter(|pick| !pick.admin_access)
            .for_each(|pick| *counts.entry(&*pick.driver).or_default() += 1);
        counts
    }

    pub(crate) fn new(problem: &Problem, solution: &Solution, claims: usize, view: &View, cel: &Selectors) -> Self {
        let mut allocation = Self { choices: vec![Vec::new(); claims], ..Self::default() };
        let mut room = problem.room.clone();
        let mut least = vec![0; view.totals.len()];
        for (request, (choice, candidates)) in problem.requests.iter().zip(solution) {
            let want = &request.wants[*choice];
            let (alternative, admin_access) = (want.filter.alternative, want.filter.alternative.admin_access);
            allocation.choices[request.claim].push(*choice);
            allocation.asks_for_memory |= alternative.capacity.keys().any(|name| name.ends_with(MEMORY))
                || want.filter.selectors.iter().any(|selector| cel.mentions(*selector, MEMORY));
            for candidate in candidates {
                let (pool, slot) = (candidate.seen.pool, candidate.seen.slot);
                let (driver, device) = (pool.driver.clone(), slot.device.clone());
                allocation.devices.push(Pick {
                    claim: request.claim,
                    driver,
                    pool: pool.name.clone(),
                    device,
                    admin_access,
                });
                allocation.unknown = allocation.unknown.or_else(|| candidate.doubt.clone());
                match &slot.reach {
                    Some(Reach::Selected(selector)) if !slot.device.binds_to_node => {
                        allocation.reach.push(selector.clone())
                    }
                    Some(Reach::AllNodes) if !slot.device.binds_to_node => {}
                    _ => allocation.node_local = true,
                }
                if !admin_access {
                    candidate.take(&mut room);
                }
            }
            if !admin_access {
                least.iter_mut().zip(least_taken(want, view)).for_each(|(sum, amount)| *sum += amount);
            }
        }
        allocation.reach.dedup();
        let changes = problem.room.iter().zip(room).take(view.dimensions.len()).map(|(before, after)| before - after);
        allocation.charges = changes
            .enumerate()
            .filter(|(_, amount)| *amount != 0)
            .map(|(cell, amount)| Charge { cell, amount })
            .collect();
        let taken = view.totals.iter().zip(least).filter(|((_, total), taken)| *total > 0 && *taken > 0);
        allocation.shares = taken
            .map(|(&(dimension, total), taken)| Share { dimension, fraction: taken as f64 / total as f64 })
            .collect();
        allocation
    }
}

/// For each dimension of the view, what the alternative takes at the least.
fn least_taken(want: &Want, view: &View) -> impl Iterator<Item = i128> {
    let (mut least, mut own) = (vec![i128::MAX; view.totals.len()], vec![0; view.totals.len()]);
    for candidate in want.candidates.iter().filter(|candidate| candidate.snag.is_none()) {
        own.fill(0);
        for charge in &candidate.charges {
            if let Some(&Some(dimension)) = view.dimensions.get(charge.cell) {
                own[dimension] += charge.amount;
            }
        }
        least.iter_mut().zip(&own).for_each(|(least, own)| *least = *own.min(least));
    }
    let need = want.need as i128;
    least.into_iter().map(move |amount| amount.saturating_mul(need))
}
