//! A prediction in the making: each family's hardware, in both of the ways in which it can be served.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use tenon_catalog::InstanceType;
use tenon_catalog::user_data::{HUGE_PAGES, HUGE_PAGES_2MI};
use tenon_model::device::{DeviceProfile, ResourceSliceTemplate, ScopedTaint};
use tenon_model::{EBS_DRIVER, Labels, Resources};

use super::doubt::{Cause, CauseKind, Doubt, Subject};
use super::family::{Family, Style};
use super::guess::is_guessed;
use super::lesson::{DaemonRequests, Lesson};
use super::providers::Presence;
use super::setup::{ATTACHMENTS, Caveat, Setup};
use crate::Warning;

#[derive(Default)]
pub(super) struct Supplies {
    pub(super) families: Vec<Supply>,
    /// Those of no family, where they differ from the catalog's. Memory is counted before huge pages come out of it.
    pub(super) resources: Resources,
    /// The bytes that the image sets aside only if an EFA is attached.
    pub(super) efa_huge_pages: i64,
    /// How much the pool's other types have shown of resources that this one is not known to have.
    pub(super) on_other_types: Resources,
    pub(super) daemon_sets: BTreeMap<String, DaemonRequests>,
    pub(super) static_pods: Resources,
    pub(super) slices: Vec<ResourceSliceTemplate>,
    pub(super) late_labels: Labels,
    pub(super) absent_labels: BTreeSet<String>,
    pub(super) guessed_drivers: Vec<String>,
    /// Besides those about a family.
    pub(super) doubts: Vec<Doubt>,
    /// By resource or label, the node that corrected it.
    pub(super) teachers: BTreeMap<String, String>,
    /// The nodes that have fewer devices than their type.
    pub(super) suspects: Vec<String>,
    pub(super) is_overlaid: bool,
    pub(super) taints: Vec<ScopedTaint>,
    pub(super) startup_taints: Vec<ScopedTaint>,
    pub(super) warnings: Vec<Warning>,
}

pub(super) struct Supply {
    pub(super) family: Family,
    /// How many pieces of hardware EC2 says there are.
    pub(super) units: i64,
    pub(super) plugin: Presence,
    pub(super) resources: Resources,
    pub(super) one_per_container: bool,
    pub(super) dra: Presence,
    pub(super) slice: Option<ResourceSliceTemplate>,
    pub(super) is_partitioned: bool,
    /// A real node has shown which resources the plugin advertises.
    pub(super) is_learnt: bool,
    pub(super) doubts: Vec<Cause>,
}

impl Supply {
    pub(super) fn new(family: Family, units: i64, plugin: Presence, dra: Presence) -> Self {
        let (resources, slice, doubts) = Default::default();
        let (one_per_container, is_partitioned, is_learnt) = (false, false, false);
        Self { family, units, plugin, resources, one_per_container, dra, slice, is_partitioned, is_learnt, doubts }
    }

    /// One style is known to be served, so the other is no longer assumed.
    fn settle(&mut self, style: Style, source: Option<&str>) {
        let (own, other) = match style {
            Style::Plugin => (&mut self.plugin, &mut self.dra),
            Style::Dra => (&mut self.dra, &mut self.plugin),
        };
        *own = Presence::Runs;
        self.doubts
            .retain(|it| ![CauseKind::NoProgram, CauseKind::PluginConfig, CauseKind::MigLayout].contains(&it.kind));
        if let (Presence::Assumed | Presence::Doubtful(_), Some(source)) = (&other, source) {
            *other = Presence::Off(format!("{source} shows {} there instead", self.family.program(style)));
        }
    }

    fn styles(&self) -> Vec<Option<Style>> {
        let plugin = (!self.plugin.is_off() && !self.resources.is_empty()).then_some(Style::Plugin);
        let dra = (!self.dra.is_off() && self.slice.is_some()).then_some(Style::Dra);
        if plugin.is_some() && dra.is_some() { vec![plugin, dra] } else { vec![plugin.or(dra)] }
    }

    fn add_to(&self, setup: &mut Setup, served: Option<Style>) {
        match served {
            Some(Style::Plugin) => {
                setup.resources.override_with(&self.resources);
                let limited = self.resources.iter().filter(|_| self.one_per_container);
                setup.one_per_container.extend(limited.map(|(name, _)| name.to_owned()));
            }
            Some(Style::Dra) => setup.slices.extend(self.slice.clone()),
            None => {}
        }
        setup.doubts.extend(self.doubts.iter().filter_map(|cause| cause.doubt(self.family, served?)));
        for (style, presence) in [(Style::Plugin, &self.plugin), (Style::Dra, &self.dra)] {
            let caveat = |cause: String| {
                let slice = self.slice.clone().filter(|_| style == Style::Dra);
                Caveat { family: self.family, style, slice, cause }
            };
            match (presence, &self.dra) {
                // A class may answer to the plugin's resource, so the driver's absence is half of the cause.
                (Presence::Off(own), Presence::Off(other))
                    if style == Style::Plugin && own != other && self.slice.is_some() =>
                {
                    setup.absent.push(caveat(format!("{own}, and {other}")));
                }
                (Presence::Off(cause), _) => setup.absent.push(caveat(cause.clone())),
                (Presence::Doubtful(cause), _) if served == Some(style) => {
                    setup.doubts.extend(Cause::new(CauseKind::Selector, cause).doubt(self.family, style));
                }
                _ => {}
            }
        }
    }
}

impl Supplies {
    pub(super) fn family(&self, family: Option<Family>) -> Option<&Supply> {
        self.families.iter().find(|supply| Some(supply.family) == family)
    }

    pub(super) fn slice(&self, driver: &str) -> Option<&ResourceSliceTemplate> {
        self.families
            .iter()
            .filter_map(|supply| supply.slice.as_ref())
            .chain(&self.slices)
            .find(|one| one.driver == driver)
    }

    pub(super) fn resource(&self, name: &str) -> i64 {
        let of_family = self.family(Family::of_resource(name)).map_or(0, |supply| supply.resources.get(name));
        of_family.max(self.resources.get(name))
    }

    /// Whether a real node or the user has said that there is none of a resource.
    pub(super) fn is_absent(&self, name: &str) -> bool {
        let is_stated = self.family(Family::of_resource(name)).map_or(self.resources.contains(name), |it| it.is_learnt);
        is_stated && self.resource(name) == 0
    }

    /// The amount of a resource of no family, or a CSI driver's attach limit.
    pub(super) fn size(&self, instance_type: &InstanceType, name: &str) -> i64 {
        match name.strip_prefix(ATTACHMENTS) {
            _ if self.resources.contains(name) => self.resources.get(name),
            Some(EBS_DRIVER) => instance_type.ebs_limit,
            _ => instance_type.allocatable.get(name),
        }
    }

    pub(super) fn set_size(&mut self, name: &str, amount: i64, teacher: &str) {
        self.resources.set(name, amount);
        self.teachers.insert(name.to_owned(), teacher.to_owned());
    }

    pub(super) fn lose_label(&mut self, key: &str, teacher: &str) {
        self.late_labels.remove(key);
        self.absent_labels.insert(key.to_owned());
        self.teachers.insert(key.to_owned(), teacher.to_owned());
    }

    pub(super) fn guess_slice(&mut self, slice: ResourceSliceTemplate, doubt: Doubt) {
        self.guessed_drivers.push(slice.driver.clone());
        self.doubts.push(doubt);
        match self.families.iter_mut().find(|supply| supply.family.driver() == Some(&slice.driver)) {
            Some(supply) => supply.slice = Some(slice),
            None => self.slices.push(slice),
        }
    }

    pub(super) fn add_devices_of(&mut self, profile: &DeviceProfile) {
        let source = format!("DeviceProfile {}", profile.name);
        profile.slices.iter().for_each(|slice| self.set_slice(slice, Some(&source)));
        profile.resources.iter().for_each(|(name, count)| self.set_resource(name, count, Some(&source)));
    }

    pub(super) fn amend_by(&mut self, profile: &DeviceProfile) {
        for slice in self.families.iter_mut().filter_map(|supply| supply.slice.as_mut()).chain(&mut self.slices) {
            for correction in
                profile.overrides.iter().filter(|correction| correction.driver == slice.driver).collect::<Vec<_>>()
            {
                // A name in the driver's own domain can be spelled with or without it.
                let prefix = format!("{}/", correction.driver);
                let other =
                    |name: &str| name.strip_prefix(&prefix).map_or_else(|| format!("{prefix}{name}"), str::to_owned);
                slice.edit(|device| {
                    for (name, value) in &correction.attributes {
                        let spelling = Some(other(name)).filter(|other| device.attributes.contains_key(other));
                        device.attributes.insert(spelling.unwrap_or_else(|| name.clone()), value.clone());
                    }
                    for (name, value) in &correction.capacity {
                        let spelling = Some(other(name)).filter(|other| device.capacity.contains_key(other));
                        let own = device
                            .capacity
                            .entry(spelling.unwrap_or_else(|| name.clone()))
                            .or_insert_with(|| value.clone());
                        own.value = value.value;
                        own.request_policy = value.request_policy.clone().or(own.request_policy.take());
                    }
                });
            }
        }
        self.taints.extend(profile.taints.iter().cloned());
        self.startup_taints.extend(profile.startup_taints.iter().cloned());
    }

    /// Applies a lesson of this very type.
    pub(super) fn learn(&mut self, lesson: &Lesson) {
        self.learn_devices(lesson, true);
        lesson.all_sizes().for_each(|(name, amount)| self.set_size(name, amount, &lesson.node));
        self.efa_huge_pages = lesson.efa_huge_pages.unwrap_or(self.efa_huge_pages);
        self.daemon_sets.extend(lesson.daemon_sets.clone());
        self.static_pods.raise_to(&lesson.static_pods);
        self.late_labels.extend(lesson.labels.clone());
        self.absent_labels.retain(|key| !lesson.labels.contains_key(key));
        lesson.absent_labels.iter().for_each(|key| self.lose_label(key, &lesson.node));
        for (name, suspect) in &lesson.suspects {
            self.suspects.push(suspect.node.clone());
            let family = Family::of_resource(name).or(Family::of_driver(name));
            let is_believed =
                |it: &Supply| lesson.shows(it.family, Style::Plugin) || lesson.shows(it.family, Style::Dra);
            if let Some(supply) = self.families.iter_mut().find(|it| Some(it.family) == family && !is_believed(it)) {
                let text = format!("node {} shows only {} of {name}", suspect.node, suspect.count);
                supply.doubts.push(Cause::new(CauseKind::FailedNode, text));
            }
        }
    }

    /// A node with another model of GPU ends only the doubts that do not depend on the model.
    pub(super) fn learn_devices(&mut self, lesson: &Lesson, is_same_model: bool) {
        let source = format!("node {}", lesson.node);
        let source = lesson.vouched.then_some(source.as_str());
        let doubts: Vec<_> = self.families.iter().map(|supply| supply.doubts.clone()).collect();
        for supply in self.families.iter_mut().filter(|supply| lesson.shows(supply.family, Style::Plugin)) {
            self.teachers.extend(supply.resources.iter().map(|(name, _)| (name.to_owned(), lesson.node.clone())));
            (supply.resources, supply.is_learnt) = (Resources::default(), true);
        }
        lesson.resources.iter().for_each(|(name, count)| self.set_resource(name, count, source));
        lesson.slices.iter().for_each(|slice| self.set_slice(slice, source));
        for (supply, mut doubts) in self.families.iter_mut().zip(doubts) {
            if lesson.shows(supply.family, Style::Plugin) || lesson.shows(supply.family, Style::Dra) {
                doubts.retain(|cause| !is_same_model && cause.kind.depends_on_model());
            }
            supply.doubts = doubts;
        }
    }

    pub(super) fn set_slice(&mut self, slice: &ResourceSliceTemplate, source: Option<&str>) {
        self.doubts.retain(|doubt| !matches!(&doubt.subject, Subject::Driver(driver) if *driver == slice.driver));
        match self.families.iter_mut().find(|supply| supply.family.driver() == Some(&slice.driver)) {
            Some(supply) => {
                supply.slice = Some(slice.clone());
                supply.settle(Style::Dra, source);
            }
            None => {
                self.slices.retain(|other| other.driver != slice.driver);
                self.slices.push(slice.clone());
            }
        }
    }

    pub(super) fn set_resource(&mut self, name: &str, count: i64, source: Option<&str>) {
        match self.families.iter_mut().find(|supply| supply.family.owns(name)) {
            Some(supply) => {
                supply.resources.set(name, count);
                supply.settle(Style::Plugin, source);
            }
            None => self.resources.set(name, count),
        }
    }

    /// Takes the huge pages out of memory, as the kubelet does. Returns whether only a node with an EFA has them.
    fn set_huge_pages_aside(&mut self, instance_type: &InstanceType, has_efa: bool) -> bool {
        let need_efa = has_efa && self.efa_huge_pages > 0 && self.resources.get(HUGE_PAGES_2MI) == 0;
        if has_efa && self.efa_huge_pages > self.resources.get(HUGE_PAGES_2MI) {
            self.resources.set(HUGE_PAGES_2MI, self.efa_huge_pages);
        }
        let pages: Resources = self.resources.iter().filter(|(name, _)| name.starts_with(HUGE_PAGES)).collect();
        let memory = self.size(instance_type, Resources::MEMORY);
        let left = pages.iter().map(|(_, bytes)| bytes).fold(memory, i64::saturating_sub);
        if left != memory {
            self.resources.set(Resources::MEMORY, left.max(0));
        }
        // The kernel cannot set aside more than there is.
        pages.iter().filter(|_| left < 0).for_each(|(name, _)| self.resources.set(name, 0));
        need_efa
    }

    /// One for each combination of styles. `has_efa` says whether the node may be launched with EFAs attached.
    pub(super) fn setups(mut self, instance_type: &InstanceType, has_efa: bool) -> Vec<Setup> {
        let huge_pages_need_efa = self.set_huge_pages_aside(instance_type, has_efa);
        let Self { families, mut resources, slices, late_labels, taints, warnings, doubts, .. } = self;
        let attach_limits: Resources = resources.iter().filter(|(name, _)| name.starts_with(ATTACHMENTS)).collect();
        attach_limits.iter().for_each(|(name, _)| resources.remove(name));
        let mut setups = vec![Setup {
            resources,
            attach_limits,
            huge_pages_need_efa,
            static_pods: self.static_pods,
            is_overlaid: self.is_overlaid,
            suspects: self.suspects,
            slices,
            late_labels,
            warnings,
            daemon_sets: self.daemon_sets,
            teachers: self.teachers,
            doubts,
            ..Setup::default()
        }];
        for supply in &families {
            let styles = supply.styles();
            setups = setups.into_iter().flat_map(|setup| std::iter::repeat_n(setup, styles.len())).collect();
            setups.iter_mut().zip(styles.iter().cycle()).for_each(|(setup, style)| supply.add_to(setup, *style));
        }
        for slice in setups.iter_mut().flat_map(|setup| &mut setup.slices) {
            for scoped in taints.iter().filter(|scoped| scoped.covers(&slice.driver)).collect::<Vec<_>>() {
                slice.edit(|device| device.taints.push(scoped.taint.clone()));
            }
        }
        for setup in &mut setups {
            let attributes = setup.slices.iter().flat_map(|slice| slice.devices.first()).flat_map(|it| &it.attributes);
            let guessed = attributes.filter(|(_, value)| is_guessed(value)).map(|(name, _)| name).unique();
            setup.doubts.extend(guessed.map(|name| Doubt {
                subject: Subject::Attribute(name.clone()),
                message: format!("only a running node can show whether its driver publishes the attribute {name}"),
                advice: "state the attribute under a DeviceProfile's overrides",
            }));
        }
        setups
    }
}
