//! Numbers the resources that the pods ask for, so that sizes are plain vectors.

use std::collections::BTreeSet;

use tenon_model::Resources;

use super::gpu_shares;
use crate::predict::ATTACHMENTS;

/// Room that no sum of requests reaches.
pub(super) const UNLIMITED: i64 = i64::MAX / 2;

pub(crate) struct Dimensions {
    names: Vec<String>,
}

impl Dimensions {
    /// CPU, memory and pods come first.
    pub(super) fn of<'a>(requests: impl Iterator<Item = &'a Resources>) -> Self {
        const BASIC: [&str; 3] = [Resources::CPU, Resources::MEMORY, Resources::PODS];
        let others: BTreeSet<&str> =
            requests.flat_map(Resources::iter).map(|(name, _)| name).filter(|name| !BASIC.contains(name)).collect();
        Self { names: BASIC.into_iter().chain(others).map(str::to_owned).collect() }
    }

    pub(crate) fn len(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn names(&self) -> &[String] {
        &self.names
    }

    pub(super) fn size(&self, resources: &Resources) -> Vec<i64> {
        self.names.iter().map(|name| gpu_shares::size(name, resources)).collect()
    }

    /// The room of an empty node. `attach_limit` is given a CSI driver's name, and knows no limit for most.
    pub(super) fn room(
        &self,
        allocatable: &Resources,
        gpu_memory_mib: i64,
        attach_limit: impl Fn(&str) -> Option<i64>,
    ) -> Vec<i64> {
        let gpus = allocatable.get(Resources::NVIDIA_GPU);
        let room = |name: &String| match name.strip_prefix(ATTACHMENTS) {
            Some(driver) => attach_limit(driver).unwrap_or(UNLIMITED),
            None => {
                gpu_shares::room(name, gpus, gpu_memory_mib).unwrap_or_else(|| allocatable.get(name).min(UNLIMITED))
            }
        };
        self.names.iter().map(room).collect()
    }

    /// For sorting by size: extended resources first, then the larger of CPU and memory at 4 GiB a core.
    pub(super) fn bulk(&self, size: &[i64]) -> (i64, i64) {
        let extended = self.names.iter().zip(size).filter(|(name, _)| name.contains('/'));
        (extended.fold(0, |sum: i64, (_, &amount)| sum.saturating_add(amount)), size[0].max(size[1] >> 22))
    }
}
