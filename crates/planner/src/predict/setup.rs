//! One way in which a new node may turn out.

use tenon_dra::Allocator;
use tenon_model::device::{ClaimSpec, ResourceSliceTemplate};
use tenon_model::{Labels, Resources};

use super::family::{Family, Style};
use crate::Warning;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setup {
    /// What device plugins advertise, and the allocatable memory if that was learnt. They override the catalog's.
    pub resources: Resources,
    /// The resources of which the kubelet refuses a container more than one.
    pub one_per_container: Vec<String>,
    pub slices: Vec<ResourceSliceTemplate>,
    /// Labels that programs add after boot.
    pub late_labels: Labels,
    /// Worth showing if such a node is bought.
    pub warnings: Vec<Warning>,
    pub(super) absent: Vec<Caveat>,
    pub(super) doubts: Vec<Caveat>,
}

/// Why hardware that the node has will not, or may not, be served in one style.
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

    /// Why a program that a pod relies on may not run. One node is then launched to find out.
    pub fn doubt<'d>(&self, requests: &Resources, drivers: impl IntoIterator<Item = &'d str>) -> Option<String> {
        let drivers: Vec<_> = drivers.into_iter().collect();
        let relied_on = |caveat: &&Caveat| match caveat.style {
            Style::Plugin => requests.iter().any(|(name, count)| count > 0 && caveat.family.owns(name)),
            Style::Dra => caveat.family.driver().is_some_and(|driver| drivers.contains(&driver)),
        };
        let caveat = self.doubts.iter().find(relied_on)?;
        Some(format!("{} may not run on its nodes: {}", caveat.family.program(caveat.style), caveat.cause))
    }
}
