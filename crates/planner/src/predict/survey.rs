//! Whole-cluster views for the controller: what each pool's nodes teach, and what each profile describes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tenon_catalog::labels::is_decided_by_offering;
use tenon_catalog::{Catalog, InstanceType};
use tenon_model::device::DeviceProfile;
use tenon_model::{Labels, NodeClaim, NodePool, Over, Snapshot, Test};

use super::observe::differences;
use super::providers::is_of_the_purchase;
use super::supply::Supplies;
use super::{Finding, Launch, Lesson, Lessons, Maturity, Predictor};

/// Bounds the combinations of a pool's own labels that are tried against a profile.
const MAX_LABEL_CHOICES: usize = 64;

/// By instance type, what a pool's nodes show now and what it has stored that still holds.
pub type Findings = BTreeMap<String, Finding>;

impl Predictor<'_> {
    pub(super) fn pool_findings(&self, pool: &NodePool) -> Rc<Findings> {
        if let Some(findings) = self.findings.borrow().get(&pool.name) {
            return Rc::clone(findings);
        }
        let findings = Rc::new(self.findings(pool, |_| Maturity::Starting));
        self.findings.borrow_mut().insert(pool.name.clone(), Rc::clone(&findings));
        findings
    }

    /// `maturity` is asked about the NodeClaims that are not initialized. Only a caller that watches them over time
    /// can know more than their conditions say.
    pub fn findings(&self, pool: &NodePool, maturity: impl Fn(&NodeClaim) -> Maturity) -> Findings {
        let Some(class) = self.snapshot.node_classes.get(pool.class_name()) else { return Findings::new() };
        let mut types: BTreeMap<_, _> = Lessons::of(pool).0.into_keys().map(|name| (name, &pool.labels)).collect();
        let live = self.witnesses().types_of(&pool.name);
        types.extend(live.map(|(name, claim)| (name.to_owned(), claim.map_or(&pool.labels, |claim| claim.labels()))));
        let study = |(name, own): (String, &Labels)| {
            let instance_type = &self.catalog.instance_type(&class.object, &name)?;
            let labels = &Over(own, &instance_type.labels);
            let launch = Launch { pool, class: &class.object, instance_type, labels };
            let (stored, evidence) = (self.stored_lesson(launch), self.evidence(launch, &maturity));
            if stored.is_none() && evidence.is_empty() {
                return None;
            }
            let predicted = self.untaught(launch, &self.profiles_of(labels));
            let finding = self.study(launch, &predicted, stored, &evidence);
            let contradicted = self.contradicted(launch, &predicted, &finding.lesson);
            let differences = differences(instance_type, &predicted, &finding.lesson);
            Some((name, Finding { differences, contradicted, ..finding }))
        };
        let mut findings = types.into_iter().filter_map(study).collect();
        self.excuse_failures(&mut findings);
        findings
    }

    /// A profile is contradicted by each difference that there would not be without it.
    fn contradicted(&self, launch: Launch, predicted: &Supplies, lesson: &Lesson) -> Vec<(String, String)> {
        let profiles = self.profiles_of(launch.labels);
        let contradiction = |profile: &DeviceProfile| {
            let others: Vec<_> = profiles.iter().copied().filter(|other| other.name != profile.name).collect();
            let anyway = differences(launch.instance_type, &self.untaught(launch, &others), lesson);
            let states_attributes = !profile.overrides.is_empty() || !profile.slices.is_empty();
            let mut own =
                differences(launch.instance_type, predicted, lesson).into_iter().filter(|it| !anyway.contains(it));
            let (_, clause) = own.find(|(kind, _)| {
                ["devices", "resources"].contains(kind) || *kind == "attributes" && states_attributes
            })?;
            Some((profile.name.clone(), format!("on node {}, a {}, {clause}", lesson.node, launch.instance_type.name)))
        };
        profiles.iter().filter_map(|profile| contradiction(profile)).collect()
    }

    /// By name, the DeviceProfiles that a pool's real nodes contradict, and how.
    pub fn contradictions(&self, pool: &NodePool) -> BTreeMap<String, String> {
        if self.profiles.is_empty() {
            return BTreeMap::new();
        }
        self.pool_findings(pool).values().flat_map(|finding| finding.contradicted.clone()).collect()
    }
}

/// For each valid profile, the instance types that it describes, by pool.
pub fn profile_matches<'a>(
    snapshot: &'a Snapshot,
    catalog: &Catalog,
) -> BTreeMap<&'a str, BTreeMap<&'a str, BTreeSet<String>>> {
    let profiles: Vec<&DeviceProfile> = snapshot.devices.profiles.values().map(|profile| &**profile).collect();
    let mut matches = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for pool in snapshot.node_pools.values().filter(|pool| pool.is_managed() && !profiles.is_empty()) {
        let Some(class) = snapshot.node_classes.get(pool.class_name()) else { continue };
        for instance_type in catalog.instance_types(&class.object) {
            let variants = launch_labels(pool, &instance_type);
            for profile in profiles.iter().filter(|profile| variants.iter().any(|labels| profile.describes(labels))) {
                let pools = matches.entry(profile.name.as_str()).or_default();
                pools.entry(pool.name.as_str()).or_default().insert(instance_type.name.clone());
            }
        }
    }
    matches
}

/// The label sets with which a pool can launch a type: none if it rules the type out, and several if it leaves one of
/// its own labels open.
pub(super) fn launch_labels(pool: &NodePool, instance_type: &InstanceType) -> Vec<Labels> {
    let mut variants = vec![instance_type.labels.to_map().into_iter().chain(pool.labels.clone()).collect::<Labels>()];
    for requirement in pool.requirements.iter().filter(|requirement| !is_of_the_purchase(&requirement.key)) {
        let is_open = !is_decided_by_offering(&requirement.key)
            && variants.iter().all(|labels| !labels.contains_key(&requirement.key));
        if let (Test::In(values), true) = (&requirement.test, is_open) {
            let with = |labels: &Labels, value: &String| {
                labels.clone().into_iter().chain([(requirement.key.clone(), value.clone())]).collect()
            };
            variants = variants
                .iter()
                .flat_map(|labels| values.iter().map(move |value| with(labels, value)))
                .take(MAX_LABEL_CHOICES)
                .collect();
        }
        variants.retain(|labels| requirement.matches_node(labels));
    }
    variants
}
