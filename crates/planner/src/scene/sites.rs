//! Evaluates selectors and tolerations on all sites at once.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    rc::Rc,
};

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_api::keys;
use tenon_model::{NodeSelector, NodeSelectorTerm, PodShape, Requirement, Requirements, Taint, Toleration, node_label};

use super::{Host, Market};
use crate::predict::ANY_VALUE;

/// Offers come first, best first, so the lowest member of a set is its best offer. Hosts follow.
pub(crate) type SiteSet = FixedBitSet;

/// The name of a node that does not exist yet. No selector can spell it.
const UNBORN: &str = "(a new node)";
pub(crate) const NAME_FIELD: &str = "metadata.name";

pub(crate) struct Sites<'a> {
    pub market: Market<'a>,
    pub hosts: Vec<Host<'a>>,
    pub all_offers: SiteSet,
    tainted: BTreeMap<Taint, SiteSet>,
    columns: RefCell<FxHashMap<String, Rc<Column>>>,
    matches: RefCell<FxHashMap<Requirement, Rc<SiteSet>>>,
}

/// Every site's value for one label.
pub(crate) struct Column {
    /// Sorted.
    pub values: Vec<String>,
    by_site: Vec<Option<u32>>,
    /// For each value, the sites that have it. A selector then costs what it selects, not what there is.
    by_value: Vec<Vec<u32>>,
    parts: OnceCell<Vec<SiteSet>>,
}

impl Column {
    pub(crate) fn of(&self, site: usize) -> Option<usize> {
        self.by_site[site].map(|value| value as usize)
    }

    /// For each value, the sites that have it.
    pub(crate) fn parts(&self) -> &[SiteSet] {
        self.parts.get_or_init(|| {
            let mut parts = vec![SiteSet::with_capacity(self.by_site.len()); self.values.len()];
            for (site, value) in self.by_site.iter().enumerate() {
                value.iter().for_each(|&value| parts[value as usize].insert(site));
            }
            parts
        })
    }

    /// The distinct values of some sites.
    pub(crate) fn values_of(&self, sites: impl Iterator<Item = usize>) -> Vec<&str> {
        let present: FixedBitSet = sites.filter_map(|site| self.of(site)).collect();
        present.ones().map(|value| self.values[value].as_str()).collect()
    }
}

impl<'a> Sites<'a> {
    pub(super) fn new(market: Market<'a>, hosts: Vec<Host<'a>>) -> Self {
        let count = market.offers.len() + hosts.len();
        let of_offers = market.offers.iter().map(|offer| &offer.pool().taints);
        let mut tainted = BTreeMap::<&Taint, SiteSet>::new();
        for (site, taints) in of_offers.chain(hosts.iter().map(|host| &host.taints)).enumerate() {
            for taint in taints {
                tainted.entry(taint).or_insert_with(|| SiteSet::with_capacity(count)).insert(site);
            }
        }
        let tainted = tainted.into_iter().map(|(taint, sites)| (taint.clone(), sites)).collect();
        let mut all_offers = SiteSet::with_capacity(count);
        all_offers.insert_range(..market.offers.len());
        Self { market, hosts, all_offers, tainted, columns: RefCell::default(), matches: RefCell::default() }
    }

    pub(crate) fn first_host(&self) -> usize {
        self.market.offers.len()
    }

    pub(crate) fn host(&self, site: usize) -> &Host<'a> {
        &self.hosts[site - self.first_host()]
    }

    pub(crate) fn host_sites(&self) -> std::ops::Range<usize> {
        self.first_host()..self.all_offers.len()
    }

    pub(crate) fn none(&self) -> SiteSet {
        SiteSet::with_capacity(self.all_offers.len())
    }

    pub(crate) fn all(&self) -> SiteSet {
        let mut all = self.none();
        all.insert_range(..);
        all
    }

    pub(crate) fn those(&self, sites: impl IntoIterator<Item = usize>) -> SiteSet {
        let mut set = self.none();
        set.extend(sites);
        set
    }

    pub(crate) fn column(&self, key: &str) -> Rc<Column> {
        if let Some(column) = self.columns.borrow().get(key) {
            return Rc::clone(column);
        }
        let mut with_value = FxHashMap::<&str, Vec<u32>>::default();
        for site in 0..self.all_offers.len() {
            self.label(site, key).into_iter().for_each(|value| with_value.entry(value).or_default().push(site as u32));
        }
        let sorted = with_value.into_iter().sorted_unstable_by_key(|(value, _)| *value);
        let (values, by_value): (Vec<_>, Vec<_>) = sorted.map(|(value, sites)| (value.to_owned(), sites)).unzip();
        let mut by_site = vec![None; self.all_offers.len()];
        for (sites, value) in by_value.iter().zip(0..) {
            sites.iter().for_each(|&site| by_site[site as usize] = Some(value));
        }
        let column = Rc::new(Column { values, by_site, by_value, parts: OnceCell::new() });
        self.columns.borrow_mut().insert(key.to_owned(), Rc::clone(&column));
        column
    }

    fn label(&self, site: usize, key: &str) -> Option<&str> {
        match (self.market.offers.get(site), key) {
            (Some(_), NAME_FIELD | keys::HOSTNAME) => Some(UNBORN),
            (Some(offer), _) => offer.label(key),
            (None, NAME_FIELD) => Some(self.host(site).name()),
            (None, keys::HOSTNAME) => node_label(self.host(site).labels(), key).or(Some(self.host(site).name())),
            (None, _) => node_label(self.host(site).labels(), key),
        }
    }

    pub(crate) fn matching(&self, requirement: &Requirement) -> Rc<SiteSet> {
        if let Some(sites) = self.matches.borrow().get(requirement) {
            return Rc::clone(sites);
        }
        let column = self.column(&requirement.key);
        let admits_absence = requirement.admits(None);
        let mut sites = if admits_absence { self.all() } else { self.none() };
        for (value, with_value) in column.values.iter().zip(&column.by_value) {
            if (value == ANY_VALUE || requirement.admits(Some(value))) != admits_absence {
                with_value.iter().for_each(|&site| sites.toggle(site as usize));
            }
        }
        let sites = Rc::new(sites);
        self.matches.borrow_mut().insert(requirement.clone(), Rc::clone(&sites));
        sites
    }

    pub(crate) fn matching_all(&self, requirements: &Requirements) -> SiteSet {
        let mut sites = self.all();
        requirements.iter().for_each(|requirement| sites.intersect_with(&self.matching(requirement)));
        sites
    }

    pub(crate) fn matching_term(&self, term: &NodeSelectorTerm) -> SiteSet {
        if term.is_empty() { self.none() } else { &self.matching_all(&term.labels) & &self.matching_all(&term.name) }
    }

    pub(crate) fn selected_by(&self, selector: &NodeSelector) -> SiteSet {
        let mut sites = self.none();
        selector.terms.iter().for_each(|term| sites.union_with(&self.matching_term(term)));
        sites
    }

    /// The sites that pass a pod's node selector and required node affinity.
    pub(crate) fn selected_by_pod(&self, shape: &PodShape) -> SiteSet {
        let mut sites = self.matching_all(&shape.node_selector);
        shape.node_affinity.iter().for_each(|affinity| sites.intersect_with(&self.selected_by(affinity)));
        sites
    }

    /// The sites without any taint for which `repels` holds.
    pub(crate) fn free_of(&self, repels: impl Fn(&Taint) -> bool) -> SiteSet {
        let mut sites = self.all();
        self.tainted.iter().filter(|(taint, _)| repels(taint)).for_each(|(_, tainted)| sites.difference_with(tainted));
        sites
    }

    pub(crate) fn tolerated(&self, tolerations: &[Toleration]) -> SiteSet {
        self.free_of(|taint| taint.repels(tolerations))
    }

    /// The sites that a pod's selectors and tolerations allow.
    pub(crate) fn open_to(&self, shape: &PodShape) -> SiteSet {
        let mut sites = self.selected_by_pod(shape);
        sites.intersect_with(&self.tolerated(&shape.tolerations));
        sites
    }
}
