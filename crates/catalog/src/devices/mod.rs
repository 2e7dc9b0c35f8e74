//! What drivers and device plugins publish for the hardware of an instance type.
//!
//! - [`nvidia`]: GPUs under the DRA driver, the device plugin and GPU Feature Discovery. `models` and `mig` hold its
//!   tables, keyed by GPU model; counts come from EC2, so a new size of a known GPU needs no change here.
//! - [`bottlerocket`]: how that image's built-in device plugin is set up. [`plugin_config`]: the same for a DaemonSet.
//! - `aws`: EFA and Neuron. `pcie`: which devices share a root.
//!
//! A value that is not confirmed for EC2 is predicted as unknown, never guessed.

mod aws;
pub mod bottlerocket;
mod mig;
mod models;
pub mod nvidia;
mod pcie;
pub mod plugin_config;

use tenon_api::ec2nodeclass::EC2NodeClassSpec;
use tenon_model::device::{Attribute, Device, GpuSetup, ResourceSliceTemplate};

pub use aws::{EFA_DRIVER, NEURON_DRIVER, efa, is_efa, neuron};

use crate::InstanceFacts;

/// Everything that the DRA drivers would publish with their default settings.
pub fn slices(facts: &InstanceFacts, class: &EC2NodeClassSpec) -> Vec<ResourceSliceTemplate> {
    let gpus = nvidia::Layout::of(facts, &GpuSetup::default()).ok().flatten();
    let nvidia = gpus.into_iter().flat_map(|gpus| [gpus.slice(), nvidia::compute_domain()]);
    nvidia.chain(neuron(facts)).chain(efa(facts, class)).collect()
}

fn device<const N: usize>(name: String, attributes: [(&str, Attribute); N]) -> Device {
    Device { name, attributes: attributes.map(|(name, value)| (name.to_owned(), value)).into(), ..Device::default() }
}

#[cfg(test)]
mod tests;
