//! What can be seen to be wrong with an instance that has not joined the cluster.

use tenon_api::{EC2NodeClass, ec2nodeclass::AmiFamily};
use tenon_catalog::images::Stock;
use tenon_cloud::{Health, Instance, KubernetesVersion};

pub fn describe(instance: Option<&Instance>, health: Option<&Health>) -> String {
    let Some(instance) = instance else { return "EC2 does not list it".to_owned() };
    let reason = instance.state_reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    let checks = health.map(|Health { instance_check, system_check, .. }| {
        format!(
            ", its instance status check is {} and its system status check {}",
            instance_check.status, system_check.status
        )
    });
    format!("it is {}{reason}{}", instance.state, checks.unwrap_or_default())
}

/// What can be seen to be wrong from the image's name and the class. Only AWS's own images tell by their name.
pub fn faults(class: &EC2NodeClass, image: &str, has_gpu: bool, cluster: Option<KubernetesVersion>) -> Vec<String> {
    let name = image_name(class, image).unwrap_or_default();
    let mut faults = Vec::new();
    if let Some((built_for, cluster)) = kubernetes_of(name).zip(cluster).filter(|(image, cluster)| image != cluster) {
        faults.push(format!("Image {image} ({name}) is for Kubernetes {built_for}, but the cluster runs {cluster}"));
    }
    faults.extend(driverless_image(class, image).filter(|_| has_gpu));
    let (family, user_data) = (class.spec.family(), class.spec.user_data.as_deref().unwrap_or_default());
    match family_of(name) {
        _ if family == AmiFamily::Custom && user_data.trim().is_empty() => {
            faults.push("The class has amiFamily Custom and no userData, so nothing tells the node to join".to_owned());
        }
        Some(needed) if family != AmiFamily::Custom && needed != family => faults.push(format!(
            "Image {image} ({name}) is {needed:?}, but its user data was written for {family:?}: set amiFamily to match"
        )),
        needed => {
            let needed = needed.unwrap_or(family);
            if let Some(written_for) = dialect_of(user_data).filter(|it| *it != needed && needed != AmiFamily::Custom) {
                faults
                    .push(format!("The class's userData is written for {written_for:?}, but the image is {needed:?}"));
            }
        }
    }
    faults
}

/// A sentence, if the image is one of AWS's that come without NVIDIA's drivers.
pub(super) fn driverless_image(class: &EC2NodeClass, image: &str) -> Option<String> {
    let name = image_name(class, image).filter(|name| Stock::of_name(name) == Some(Stock::WithoutNvidiaDriver))?;
    Some(format!("Image {image} ({name}) has no NVIDIA drivers: select its nvidia variant"))
}

fn image_name<'a>(class: &'a EC2NodeClass, image: &str) -> Option<&'a str> {
    Some(&class.status.as_ref()?.amis.iter().find(|ami| ami.id == image)?.name)
}

fn family_of(image_name: &str) -> Option<AmiFamily> {
    [
        ("amazon-eks-node-al2023-", AmiFamily::AL2023),
        ("amazon-eks-", AmiFamily::AL2),
        ("bottlerocket-aws-k8s-", AmiFamily::Bottlerocket),
    ]
    .into_iter()
    .find_map(|(prefix, family)| image_name.starts_with(prefix).then_some(family))
}

fn dialect_of(user_data: &str) -> Option<AmiFamily> {
    [
        ("node.eks.aws/", AmiFamily::AL2023),
        ("/etc/eks/bootstrap.sh", AmiFamily::AL2),
        ("[settings.", AmiFamily::Bottlerocket),
    ]
    .into_iter()
    .find_map(|(marker, family)| user_data.contains(marker).then_some(family))
}

/// The first part of the name that reads `1.<minor>`. Releases of the image itself start with a `v`.
fn kubernetes_of(image_name: &str) -> Option<KubernetesVersion> {
    let minor = image_name.split(['-', '_', '/']).find_map(|part| part.strip_prefix("1.")?.parse().ok());
    minor.filter(|minor| *minor >= 20).map(|minor| KubernetesVersion { minor })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::class;

    #[test]
    fn visible_faults_are_named_and_a_sound_setup_has_none() {
        let nvidia = "amazon-eks-node-al2023-x86_64-nvidia-1.34-v20251108";
        for (image, family, user_data, expected) in [
            (nvidia, "AL2023", "#!/bin/bash", ""),
            ("bottlerocket-aws-k8s-1.34-nvidia-x86_64-v1.50.0-80378023", "Bottlerocket", "[settings.kubernetes]", ""),
            ("our-own-image-1.2", "AL2023", "", ""),
            ("amazon-eks-gpu-node-1.31-v20251108", "AL2", "", "is for Kubernetes 1.31, but the cluster runs 1.34"),
            ("amazon-eks-node-al2023-x86_64-standard-1.34-v1", "AL2023", "", "has no NVIDIA drivers"),
            (nvidia, "Bottlerocket", "", "is AL2023, but its user data was written for Bottlerocket"),
            (nvidia, "Custom", "/etc/eks/bootstrap.sh demo", "userData is written for AL2, but the image is AL2023"),
            (nvidia, "Custom", "", "nothing tells the node to join"),
        ] {
            let class = class(json!({
                "spec": {"amiFamily": family, "userData": user_data, "amiSelectorTerms": [{"id": "ami-1"}]},
                "status": {"amis": [{"id": "ami-1", "name": image, "requirements": []}]},
            }));
            let found = faults(&class.object, "ami-1", true, Some(KubernetesVersion { minor: 34 }));
            assert_eq!(found.len(), usize::from(!expected.is_empty()), "{image}: {found:?}");
            assert!(found.concat().contains(expected), "{image}: {found:?}");
        }
    }
}
