//! One way in which a new node may turn out.

use std::collections::BTreeMap;

use tenon_dra::Allocator;
use tenon_model::device::{ClaimSpec, ResourceSliceTemplate};
use tenon_model::{Labels, ObjectKey, Resources};

use super::doubt::{Doubt, Use};
use super::family::{Family, Style};
use super::lesson::DaemonRequests;
use crate::Warning;

/// Followed by a CSI driver's name, it counts attached volumes as if they were a resource.
pub(crate) const ATTACHMENTS: &str = "volumes of ";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setup {
    /// What device plugins advertise, huge pages, and what was learnt. They override the catalog's allocatable.
    pub resources: Resources,
    /// Those that were learnt, under names that start with [`ATTACHMENTS`].
    pub(super) attach_limits: Resources,
    pub(crate) huge_pages_need_efa: bool,
    /// What the pods request that the node starts by itself.
    pub(crate) static_pods: Resources,
    /// A NodeOverlay has added to its resources.
    pub(crate) is_overlaid: bool,
    /// The nodes of its type that have fewer devices than they should.
    pub(crate) suspects: Vec<String>,
    /// The resources of which the kubelet refuses a container more than one.
    pub one_per_container: Vec<String>,
    pub slices: Vec<ResourceSliceTemplate>,
    /// Labels that programs add after boot.
    pub late_labels: Labels,
    /// Worth showing if such a node is bought.
    pub warnings: Vec<Warning>,
    pub(super) daemon_sets: BTreeMap<String, DaemonRequests>,
    pub(super) teachers: BTreeMap<String, String>,
    pub(super) absent: Vec<Caveat>,
    pub(super) doubts: Vec<Doubt>,
}

/// Why hardware that the node has will not be served in one style.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Caveat {
    pub(super) family: Family,
    pub(super) style: Style,
    /// What a DRA driver would have published.
    pub(super) slice: Option<ResourceSliceTemplate>,
    pub(super) cause: String,
}

impl Setup {
    /// Why the node will not advertise a resource although it has the hardware.
    pub fn why_absent(&self, resource: &str) -> Option<String> {
        let family = Family::of_resource(resource).filter(|_| self.resources.get(resource) == 0)?;
        let renamed: Vec<_> = self.resources.iter().map(|(name, _)| name).filter(|name| family.owns(name)).collect();
        if !renamed.is_empty() {
            return Some(format!("its nodes advertise {}, not {resource}", renamed.join(" and ")));
        }
        let caveat = self.absent.iter().find(|caveat| caveat.family == family && caveat.style == Style::Plugin)?;
        Some(format!("its nodes will not advertise {resource}: {}", caveat.cause))
    }

    /// Why the node will not publish devices of a class that these claims name, although it has the hardware.
    pub fn why_no_devices(&self, allocator: &Allocator, claims: &[&ClaimSpec]) -> Option<String> {
        self.absent.iter().find_map(|caveat| {
            let slice = caveat.slice.as_ref()?;
            let devices = allocator.predicted(std::slice::from_ref(slice), &Labels::new());
            let mut alternatives =
                claims.iter().flat_map(|claim| &claim.requests).flat_map(|request| &request.alternatives);
            let wanted =
                alternatives.any(|alternative| allocator.has_class(&devices, &slice.driver, &alternative.class));
            wanted.then(|| format!("its nodes will publish no {} devices: {}", slice.driver, caveat.cause))
        })
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    /// What a pod relies on that the node may turn out to lack.
    pub(crate) fn doubts_for<'s>(&'s self, pod: &Use<'_>) -> Vec<&'s Doubt> {
        self.doubts.iter().filter(|doubt| doubt.concerns(pod)).collect()
    }

    /// The attach limit that a real node has shown for a CSI driver.
    pub(crate) fn attach_limit(&self, driver: &str) -> Option<i64> {
        let mut limits = self.attach_limits.iter();
        limits.find(|(name, _)| name.strip_prefix(ATTACHMENTS) == Some(driver)).map(|(_, limit)| limit)
    }

    /// The node that corrected the prediction of a resource or a label.
    pub(crate) fn teacher_of(&self, name: &str) -> Option<&str> {
        self.teachers.get(name).map(String::as_str)
    }

    /// What a DaemonSet's pods really request, if that differs from a template that has not changed since.
    pub(crate) fn requests_of(&self, daemon_set: &ObjectKey, stated: &Resources) -> Option<&Resources> {
        self.daemon_sets.first_key_value()?;
        self.daemon_sets.get(&daemon_set.to_string()).filter(|it| it.stated == *stated).map(|it| &it.seen)
    }
}
