//! The images that a node class selects, and the instance types that each is for.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use aws_sdk_ec2::types::{ArchitectureValues, Filter};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use tenon_api::{
    EC2NodeClass,
    ec2nodeclass::{Alias, Ami, AmiFamily, AmiSelectorTerm},
    keys,
};
use tenon_catalog::{Arch, labels};
use tenon_cloud::{CloudError, CloudResult, KubernetesVersion};

use crate::{
    Aws,
    call::{Expected, call},
    tags::{filter, selector_filters},
};

/// EC2's name for the platform of an image that needs no licence.
pub(crate) const LINUX: &str = "Linux/UNIX";

/// The hardware that an image has drivers for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Variant {
    Standard,
    Nvidia,
    Neuron,
}

/// Ordered from the worst to the best.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Image {
    current: bool,
    created: String,
    name: String,
    id: String,
    arch: Arch,
    platform: Option<String>,
}

impl Aws {
    pub(crate) async fn images_by_alias(
        &self,
        alias: Alias<'_>,
        kubernetes: KubernetesVersion,
    ) -> CloudResult<Vec<Ami>> {
        let parameters = parameters(alias, kubernetes)?;
        // Not every release has every variant. Any other failure fails the lot, or types would lose their image.
        let ids = futures::future::try_join_all(parameters.iter().map(|(name, _)| self.parameter(name))).await?;
        let images = self.images_by_id(ids.iter().flatten().cloned().collect()).await?;
        let image = |id: &Option<String>| images.iter().find(|image| Some(&image.id) == id.as_ref());
        let mut found: Vec<_> = ids.iter().zip(&parameters).filter_map(|(id, (_, v))| Some((image(id)?, *v))).collect();
        found.sort_by_key(|(image, _)| Reverse(&image.created));
        Ok(found.into_iter().map(|(image, variant)| ami(image, requirements(variant))).collect())
    }

    pub(crate) async fn images_by_terms(&self, terms: &[AmiSelectorTerm]) -> CloudResult<Vec<Ami>> {
        let (mut ids, mut images) = (Vec::new(), Vec::new());
        for term in terms {
            if let Some(id) = &term.id {
                ids.push(id.clone());
            } else if let Some(parameter) = &term.ssm_parameter {
                ids.extend(self.parameter(parameter).await?);
            } else if term.name.is_some() || !term.tags.is_empty() {
                let mut filters = selector_filters(&term.tags);
                filters.extend(term.name.as_ref().map(|name| filter("name", [name])));
                // Anyone can publish an image under any name, while tags are private to the account.
                let trusted = term.name.as_ref().map(|_| vec!["self".to_owned(), "amazon".to_owned()]);
                images.extend(
                    self.describe_images(filters, term.owner.clone().map(|owner| vec![owner]).or(trusted)).await?,
                );
            }
        }
        images.extend(self.images_by_id(ids).await?);
        Ok(best_by_architecture(&images))
    }

    /// The platforms that the images in a class's status are billed as.
    pub(crate) async fn platforms(&self, class: &EC2NodeClass) -> CloudResult<BTreeSet<String>> {
        let own = class.status.iter().flat_map(|status| &status.amis).filter(|_| class.spec.alias().is_none());
        let images = self.images_by_id(own.map(|image| image.id.clone()).collect()).await?;
        let platforms: BTreeSet<_> = images.into_iter().filter_map(|image| image.platform).collect();
        Ok(if platforms.is_empty() { [LINUX.to_owned()].into() } else { platforms })
    }

    async fn parameter(&self, name: &str) -> CloudResult<Option<String>> {
        self.ssm_buckets.wait("GetParameter", 1).await;
        let reply = call("GetParameter", self.ssm.get_parameter().name(name).send()).await.found()?;
        Ok(reply.and_then(|reply| reply.parameter?.value))
    }

    async fn images_by_id(&self, mut ids: Vec<String>) -> CloudResult<Vec<Image>> {
        // A parameter can hold any text, and to a filter `ami-*` means every public image.
        ids.retain(|id| id.strip_prefix("ami-").is_some_and(|rest| rest.chars().all(|c| c.is_ascii_alphanumeric())));
        if ids.is_empty() { Ok(Vec::new()) } else { self.describe_images(vec![filter("image-id", ids)], None).await }
    }

    async fn describe_images(&self, filters: Vec<Filter>, owners: Option<Vec<String>>) -> CloudResult<Vec<Image>> {
        let request = self.ec2.client.describe_images().set_filters(Some(filters)).set_owners(owners);
        let request = request.filters(filter("state", ["available"])).include_deprecated(true).max_results(1000);
        let images = self.ec2.list("DescribeImages", request.into_paginator().send(), |page| page.images).await?;
        let now = Timestamp::now();
        let convert = |image: aws_sdk_ec2::types::Image| {
            let arch = match image.architecture? {
                ArchitectureValues::X8664 => Arch::Amd64,
                ArchitectureValues::Arm64 => Arch::Arm64,
                _ => return None,
            };
            let current =
                image.deprecation_time.and_then(|time| time.parse::<Timestamp>().ok()).is_none_or(|at| at > now);
            let (created, name) = (image.creation_date.unwrap_or_default(), image.name.unwrap_or_default());
            Some(Image { current, created, name, id: image.image_id?, arch, platform: image.platform_details })
        };
        Ok(images.into_iter().filter_map(convert).collect())
    }
}

/// The SSM parameters in which AWS publishes an alias's images.
fn parameters(alias: Alias, kubernetes: KubernetesVersion) -> CloudResult<Vec<(String, Variant)>> {
    use Variant::{Neuron, Nvidia, Standard};
    let eks = |folder: &str, prefix: &str| {
        let release =
            alias.version.map_or("recommended".to_owned(), |version| format!("{prefix}-{kubernetes}-{version}"));
        format!("/aws/service/eks/optimized-ami/{kubernetes}/{folder}/{release}/image_id")
    };
    let al2023 = |arch: &str, variant: &str| {
        eks(&format!("amazon-linux-2023/{arch}/{variant}"), &format!("amazon-eks-node-al2023-{arch}-{variant}"))
    };
    let bottlerocket = |arch: &str, suffix: &str| {
        let release = alias.version.map_or("latest", |version| version.trim_start_matches('v'));
        format!("/aws/service/bottlerocket/aws-k8s-{kubernetes}{suffix}/{arch}/{release}/image_id")
    };
    let unsupported = |why: &str| Err(CloudError::invalid("select images", "UnsupportedAlias", why));
    match alias.family {
        AmiFamily::AL2023 => Ok(vec![
            (al2023("x86_64", "standard"), Standard),
            (al2023("x86_64", "nvidia"), Nvidia),
            (al2023("x86_64", "neuron"), Neuron),
            (al2023("arm64", "standard"), Standard),
            (al2023("arm64", "nvidia"), Nvidia),
        ]),
        AmiFamily::AL2 if kubernetes.minor >= 33 => {
            unsupported("AL2 has no images for Kubernetes 1.33 or later; use al2023")
        }
        AmiFamily::AL2 => Ok(vec![
            (eks("amazon-linux-2", "amazon-eks-node"), Standard),
            (eks("amazon-linux-2-gpu", "amazon-eks-gpu-node"), Nvidia),
            (eks("amazon-linux-2-gpu", "amazon-eks-gpu-node"), Neuron),
            (eks("amazon-linux-2-arm64", "amazon-eks-arm64-node"), Standard),
        ]),
        AmiFamily::Bottlerocket => Ok(vec![
            (bottlerocket("x86_64", ""), Standard),
            (bottlerocket("x86_64", "-nvidia"), Nvidia),
            (bottlerocket("x86_64", ""), Neuron),
            (bottlerocket("arm64", ""), Standard),
            (bottlerocket("arm64", "-nvidia"), Nvidia),
        ]),
        _ => unsupported("Windows nodes are not supported"),
    }
}

fn requirements(variant: Variant) -> Vec<NodeSelectorRequirement> {
    let absent = |key| requirement(key, "DoesNotExist", None);
    match variant {
        Variant::Standard => vec![absent(labels::GPU_COUNT), absent(labels::ACCELERATOR_COUNT)],
        // EC2 lists some Neuron chips as GPUs too.
        Variant::Nvidia => vec![requirement(labels::GPU_COUNT, "Exists", None), absent(labels::ACCELERATOR_COUNT)],
        Variant::Neuron => vec![requirement(labels::ACCELERATOR_COUNT, "Exists", None)],
    }
}

/// One image for each architecture. Where that is an EKS image without NVIDIA's driver and one with it was selected
/// too, NVIDIA types get the latter.
fn best_by_architecture(images: &[Image]) -> Vec<Ami> {
    let mut ranked: Vec<_> = images.iter().collect();
    ranked.sort();
    let best: BTreeMap<Arch, &Image> = ranked.iter().map(|image| (image.arch, *image)).collect();
    let is_eks =
        |image: &Image, variant| image.name.starts_with("amazon-eks-node-al2023-") && image.name.contains(variant);
    let for_nvidia = best.values().filter(|image| is_eks(image, "-standard-")).filter_map(|standard| {
        let image = ranked.iter().rfind(|image| image.arch == standard.arch && is_eks(image, "-nvidia-"))?;
        Some(ami(image, vec![requirement(labels::GPU_MANUFACTURER, "In", Some("nvidia"))]))
    });
    for_nvidia.chain(best.values().map(|image| ami(image, Vec::new()))).collect()
}

fn ami(image: &Image, mut requirements: Vec<NodeSelectorRequirement>) -> Ami {
    requirements.insert(0, requirement(keys::ARCH, "In", Some(image.arch.as_str())));
    Ami { id: image.id.clone(), name: image.name.clone(), deprecated: !image.current, requirements }
}

fn requirement(key: &str, operator: &str, value: Option<&str>) -> NodeSelectorRequirement {
    let values = value.map(|value| vec![value.to_owned()]);
    NodeSelectorRequirement { key: key.to_owned(), operator: operator.to_owned(), values }
}

#[cfg(test)]
mod tests {
    use tenon_catalog::{Catalog, image_for};

    use super::*;

    fn image(id: &str, name: &str, created: &str, current: bool) -> Image {
        Image { current, created: created.into(), name: name.into(), id: id.into(), arch: Arch::Amd64, platform: None }
    }

    fn booted_by(instance_type: &str, images: &[Image]) -> Option<String> {
        let labels = labels::TypeLabels::of(Catalog::builtin().facts(instance_type).unwrap());
        image_for(&best_by_architecture(images), &labels).map(|ami| ami.id.clone())
    }

    #[test]
    fn the_newest_image_wins_unless_it_is_deprecated() {
        let images =
            [image("old", "a", "2025", true), image("new", "a", "2026", true), image("gone", "a", "2027", false)];
        assert_eq!(booted_by("g5.xlarge", &images).as_deref(), Some("new"));
        assert_eq!(booted_by("m6g.large", &images), None);
    }

    #[test]
    fn a_gpu_type_gets_the_nvidia_image_even_if_the_standard_one_is_newer() {
        let images = [
            image("gpu", "amazon-eks-node-al2023-x86_64-nvidia-1.34-v1", "2025", true),
            image("cpu", "amazon-eks-node-al2023-x86_64-standard-1.34-v2", "2026", true),
        ];
        assert_eq!(booted_by("g5.xlarge", &images).as_deref(), Some("gpu"));
        assert_eq!(booted_by("m5.large", &images).as_deref(), Some("cpu"));
    }

    #[test]
    fn an_alias_names_the_parameters_that_aws_publishes() {
        let nvidia = |alias, minor| {
            let all = parameters(Alias::parse(alias).unwrap(), KubernetesVersion { minor }).map_err(|e| e.reason)?;
            Ok(all.into_iter().find(|(_, variant)| *variant == Variant::Nvidia).unwrap().0.replace("/aws/service/", ""))
        };
        for (alias, minor, expected) in [
            ("al2023@latest", 34, Ok("eks/optimized-ami/1.34/amazon-linux-2023/x86_64/nvidia/recommended/image_id")),
            (
                "al2@v20250101",
                32,
                Ok("eks/optimized-ami/1.32/amazon-linux-2-gpu/amazon-eks-gpu-node-1.32-v20250101/image_id"),
            ),
            ("bottlerocket@v1.63.0", 34, Ok("bottlerocket/aws-k8s-1.34-nvidia/x86_64/1.63.0/image_id")),
            ("al2@latest", 33, Err("UnsupportedAlias")),
            ("windows2022@latest", 34, Err("UnsupportedAlias")),
        ] {
            assert_eq!(nvidia(alias, minor), expected.map(str::to_owned), "{alias}");
        }
    }
}
