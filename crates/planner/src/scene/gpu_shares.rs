//! KAI Scheduler's parts of a GPU, which pods ask for by annotation, as dimensions beside the resources.
//!
//! A share cannot span two GPUs, and a sum cannot say that. So a fraction is rounded up to the next one that divides a
//! GPU evenly, and each amount of memory has a dimension of its own that counts how often it fits.

use tenon_model::{GpuShare, Pod, Residents, Resources};

use super::dimensions::UNLIMITED;

/// The space keeps these apart from real resources. The rest of the name is the annotation's.
const PREFIX: &str = "nvidia.com/gpu share ";
const FRACTION: &str = "gpu-fraction";
const MEMORY: &str = "gpu-memory";
const DEVICES: &str = "gpu-fraction-num-devices";
/// Every number up to 16 divides it.
const PARTS_OF_A_GPU: i64 = 720_720;
/// KAI holds each shared GPU with a pod here. The shares on that GPU are counted instead.
const RESERVATIONS: &str = "kai-resource-reservation";

/// The annotation by which a pod with that share asks for a dimension, if any.
pub(crate) fn annotation_of(dimension: &str, share: Option<GpuShare>) -> Option<&str> {
    let name = dimension.strip_prefix(PREFIX)?.split('=').next()?;
    Some(if name == FRACTION && share.is_some_and(|share| share.thousandths == 0) { MEMORY } else { name })
}

pub(super) fn requests(share: GpuShare) -> Resources {
    let (devices, memory) = (i64::from(share.devices), i64::from(share.memory_mib));
    // A share of memory still keeps a pod that wants the whole GPU off it.
    let per_gpu = 1000_u32.checked_div(share.thousandths).unwrap_or(1000).max(1);
    let amounts = [
        (FRACTION.to_owned(), devices * (PARTS_OF_A_GPU / i64::from(per_gpu))),
        (MEMORY.to_owned(), devices.saturating_mul(memory)),
        (format!("{MEMORY}={memory}"), devices * memory.signum()),
        (format!("{DEVICES}={devices}"), i64::from(devices > 1)),
    ];
    amounts
        .into_iter()
        .filter(|(_, amount)| *amount > 0)
        .map(|(name, amount)| (format!("{PREFIX}{name}"), amount))
        .collect()
}

/// What requests take of a dimension. Whole GPUs count among the fractions.
pub(super) fn size(dimension: &str, requests: &Resources) -> i64 {
    let whole = if dimension.strip_prefix(PREFIX) == Some(FRACTION) { requests.get(Resources::NVIDIA_GPU) } else { 0 };
    whole.saturating_mul(PARTS_OF_A_GPU).saturating_add(requests.get(dimension))
}

/// What a node's pods take of a dimension.
pub(super) fn held_by(dimension: &str, residents: &Residents) -> i64 {
    if !dimension.starts_with(PREFIX) {
        return residents.requests().get(dimension);
    }
    let held = |pod: &Pod| match pod.shape.gpu_share {
        _ if pod.key.namespace == RESERVATIONS => 0,
        Some(share) => requests(share).get(dimension),
        None => size(dimension, &pod.shape.requests),
    };
    residents.unfinished().iter().map(|pod| held(pod)).fold(0, i64::saturating_add)
}

/// The room of a node with so many GPUs of so many MiB each. `None` for a dimension that is no share.
pub(super) fn room(dimension: &str, gpus: i64, memory_mib: i64) -> Option<i64> {
    let name = dimension.strip_prefix(PREFIX)?;
    let each = match name.split_once('=').and_then(|(name, number)| Some((name, number.parse::<i64>().ok()?))) {
        Some((DEVICES, devices)) => return Some(if gpus >= devices { UNLIMITED } else { 0 }),
        Some((_, wanted)) => memory_mib / wanted.max(1),
        None if name == MEMORY => memory_mib,
        None => PARTS_OF_A_GPU,
    };
    Some(gpus.saturating_mul(each).min(UNLIMITED))
}
