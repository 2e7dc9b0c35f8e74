//! What AWS's own images bring, as far as their names tell.

use tenon_api::EC2NodeClass;
use tenon_api::ec2nodeclass::AmiFamily;

use crate::{Arch, InstanceFacts, InstanceType, image_for};

/// AWS's guide to EFA on EKS gives this number for Amazon Linux.
const EFA_PAGES_ON_AMAZON_LINUX: i64 = 5128;
const EFA_PAGES_PER_CPU_ON_BOTTLEROCKET: i64 = 110;

/// One of AWS's images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stock {
    WithoutNvidiaDriver,
    WithNvidiaDriver,
}

impl Stock {
    /// From an image's name, a pattern of names or an SSM parameter. `None` where that does not tell.
    pub fn of_name(name: &str) -> Option<Self> {
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let is_stock = ["amazon-eks-", "bottlerocket-aws-k8s-", "/aws/service/eks/", "/aws/service/bottlerocket/"];
        if !is_stock.iter().any(|prefix| name.starts_with(prefix)) {
            return None;
        }
        if has(&["nvidia", "-gpu"]) {
            return Some(Self::WithNvidiaDriver);
        }
        let is_plain = has(&["standard", "neuron", "eks-node-1.", "eks-arm64-node-"]) || !has(&["*", "?"]);
        is_plain.then_some(Self::WithoutNvidiaDriver)
    }
}

/// The image that a type will boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image<'a> {
    /// Its name, or what selects it.
    pub name: &'a str,
    /// `None` for the user's own, which may bring anything.
    pub stock: Option<Stock>,
}

impl<'a> Image<'a> {
    /// Goes by the class's status, or without one by its selectors.
    pub fn of(class: &'a EC2NodeClass, instance_type: &InstanceType) -> Self {
        let resolved = class.status.as_ref().and_then(|status| image_for(&status.amis, &instance_type.labels));
        let named = |name| Self { name, stock: Stock::of_name(name) };
        let terms = &class.spec.ami_selector_terms;
        if let Some(name) = terms.iter().find_map(|term| term.alias.as_deref()) {
            let lacks_driver = class.spec.family() == AmiFamily::AL2 && instance_type.facts.arch == Arch::Arm64;
            return Self {
                name,
                stock: Some(if lacks_driver { Stock::WithoutNvidiaDriver } else { Stock::WithNvidiaDriver }),
            };
        }
        if let Some(image) = resolved {
            return named(&image.name);
        }
        let selected = terms.iter().map(|term| term.name.as_deref().or(term.ssm_parameter.as_deref()));
        let likeliest =
            selected.map(|name| named(name.unwrap_or_default())).max_by_key(|it| (it.stock.is_none(), it.stock));
        likeliest.unwrap_or(named(""))
    }

    /// Why the image cannot drive the type's NVIDIA GPUs by itself, as a clause.
    pub fn gpu_fault(&self, facts: &InstanceFacts) -> Option<String> {
        let (gpus, name) = (facts.nvidia_gpus()?, self.name);
        match self.stock? {
            Stock::WithoutNvidiaDriver => Some(format!("the image {name} has no NVIDIA drivers for {}", facts.arch)),
            // From doc/usage/g7-ami.md of amazon-eks-ami.
            Stock::WithNvidiaDriver => (facts.family() == "g7").then(|| {
                format!("the {} needs NVIDIA driver 595, and the image {name} comes with driver 580", gpus.name)
            }),
        }
    }
}

/// The bytes of 2 MiB huge pages that an image sets aside when it finds an EFA attached.
pub fn huge_pages_for_efa(family: AmiFamily, facts: &InstanceFacts) -> i64 {
    let pages = match family {
        AmiFamily::AL2 | AmiFamily::AL2023 => EFA_PAGES_ON_AMAZON_LINUX,
        AmiFamily::Bottlerocket => EFA_PAGES_PER_CPU_ON_BOTTLEROCKET * i64::from(facts.vcpus),
        _ => 0,
    };
    pages << 21
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stock_name_tells_whether_there_is_a_driver() {
        use Stock::{WithNvidiaDriver, WithoutNvidiaDriver};
        for (name, expected) in [
            ("amazon-eks-node-al2023-x86_64-standard-1.34-*", Some(WithoutNvidiaDriver)),
            ("amazon-eks-node-al2023-x86_64-nvidia-1.34-v20251108", Some(WithNvidiaDriver)),
            ("amazon-eks-node-al2023-*", None),
            ("amazon-eks-gpu-node-1.31-v20251108", Some(WithNvidiaDriver)),
            ("/aws/service/bottlerocket/aws-k8s-1.34/x86_64/latest/image_id", Some(WithoutNvidiaDriver)),
            ("our-standard-image", None),
        ] {
            assert_eq!(Stock::of_name(name), expected, "{name}");
        }
    }
}
