//! The requests that a namespace's LimitRanges give to containers that state none.

use k8s_openapi::api::core::v1 as core;
use tenon_api::ResourceList;

use crate::Invalid;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitRange {
    default_requests: ResourceList,
}

impl LimitRange {
    pub fn set_default_requests(&self, spec: &mut core::PodSpec) {
        for (name, amount) in &self.default_requests {
            for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
                let resources = container.resources.get_or_insert_default();
                // A container's own limit has become its request before admission sees it.
                if !resources.limits.as_ref().is_some_and(|limits| limits.contains_key(name)) {
                    resources.requests.get_or_insert_default().entry(name.clone()).or_insert_with(|| amount.clone());
                }
            }
        }
    }
}

impl TryFrom<&core::LimitRange> for LimitRange {
    type Error = Invalid;

    fn try_from(range: &core::LimitRange) -> Result<Self, Invalid> {
        let items = range.spec.iter().flat_map(|spec| &spec.limits).filter(|item| item.type_ == "Container");
        // In the order in which the API server falls back from one to the next.
        let defaults = items.flat_map(|item| [&item.default_request, &item.default, &item.max, &item.min]);
        let mut default_requests = ResourceList::new();
        for (name, amount) in defaults.flatten().flatten() {
            default_requests.entry(name.clone()).or_insert_with(|| amount.clone());
        }
        Ok(Self { default_requests })
    }
}
