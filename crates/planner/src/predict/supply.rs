//! A prediction in the making: each family's hardware, in both of the ways in which it can be served.

use tenon_model::device::{DeviceProfile, ResourceSliceTemplate, ScopedTaint};
use tenon_model::{Labels, Resources};

use super::family::{Family, Style};
use super::lesson::Lesson;
use super::providers::Presence;
use super::setup::{Caveat, Setup};
use crate::Warning;

#[derive(Default)]
pub(super) struct Supplies {
    pub(super) families: Vec<Supply>,
    /// Of hardware that only profiles and real nodes tell of.
    pub(super) resources: Resources,
    pub(super) slices: Vec<ResourceSliceTemplate>,
    pub(super) late_labels: Labels,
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
}

impl Supply {
    /// One style is known to be served, so the other is no longer assumed.
    fn settle(&mut self, style: Style, source: Option<&str>) {
        let (own, other) = match style {
            Style::Plugin => (&mut self.plugin, &mut self.dra),
            Style::Dra => (&mut self.dra, &mut self.plugin),
        };
        *own = Presence::Runs;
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
                (Presence::Doubtful(cause), _) if served == Some(style) => setup.doubts.push(caveat(cause.clone())),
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
        self.family(Family::of_resource(name)).map_or(&self.resources, |supply| &supply.resources).get(name)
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

    pub(super) fn learn(&mut self, lesson: &Lesson) {
        let source = format!("node {}", lesson.node);
        let source = lesson.vouched.then_some(source.as_str());
        for supply in &mut self.families {
            if lesson.resources.iter().any(|(name, _)| supply.family.owns(name)) {
                supply.resources = Resources::default();
            }
        }
        lesson.resources.iter().for_each(|(name, count)| self.set_resource(name, count, source));
        lesson.slices.iter().for_each(|slice| self.set_slice(slice, source));
        if let Some(memory) = lesson.allocatable_memory {
            self.resources.set(Resources::MEMORY, memory);
        }
        self.late_labels.extend(lesson.labels.clone());
    }

    fn set_slice(&mut self, slice: &ResourceSliceTemplate, source: Option<&str>) {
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

    fn set_resource(&mut self, name: &str, count: i64, source: Option<&str>) {
        match self.families.iter_mut().find(|supply| supply.family.owns(name)) {
            Some(supply) => {
                supply.resources.set(name, count);
                supply.settle(Style::Plugin, source);
            }
            None => self.resources.set(name, count),
        }
    }

    /// One for each combination of styles.
    pub(super) fn setups(self) -> Vec<Setup> {
        let Self { families, resources, slices, late_labels, taints, warnings, .. } = self;
        let mut setups = vec![Setup { resources, slices, late_labels, warnings, ..Setup::default() }];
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
        setups
    }
}
