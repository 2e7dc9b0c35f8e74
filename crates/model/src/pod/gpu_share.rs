//! A part of a GPU, which KAI Scheduler's pods ask for by annotation and not as a resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::meta::annotation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GpuShare {
    /// Of one GPU, from `gpu-fraction`. Zero where the pod asks for memory.
    pub thousandths: u32,
    /// From `gpu-memory`. Zero where the pod asks for a fraction.
    pub memory_mib: u32,
    /// On how many GPUs it takes that much, from `gpu-fraction-num-devices`.
    pub devices: u32,
}

impl GpuShare {
    /// KAI's webhook refuses values that are not numbers, so here they count as absent.
    pub(super) fn of(meta: &ObjectMeta) -> Option<Self> {
        let whole = |key| annotation(meta, key)?.trim().parse::<u32>().ok().filter(|number| *number > 0);
        let fraction = annotation(meta, "gpu-fraction").and_then(|text| text.trim().parse::<f64>().ok());
        let thousandths = fraction.filter(|part| *part > 0.0).map(|part| (part * 1000.0).round().clamp(1.0, 1000.0));
        let (thousandths, memory_mib) = match thousandths {
            Some(thousandths) => (thousandths as u32, 0),
            None => (0, whole("gpu-memory")?),
        };
        Some(Self { thousandths, memory_mib, devices: whole("gpu-fraction-num-devices").unwrap_or(1) })
    }
}
