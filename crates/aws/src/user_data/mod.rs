//! User data: the class's own, merged with what joins a node to the cluster, in the format of its image family.

mod al2;
mod al2023;
mod bottlerocket;
mod mime;
#[cfg(test)]
mod tests;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tenon_api::{
    ec2nodeclass::{AmiFamily, InstanceStorePolicy, Kubelet},
    keys,
};
use tenon_catalog::labels::NVIDIA_GPU_PRESENT;
use tenon_cloud::{Candidate, CloudError, CloudResult, LaunchSpec};
use tenon_model::{Labels, Taint};

use crate::cluster::Cluster;

/// EC2's limit, before base64.
const MOST_BYTES: usize = 16_384;

/// What every family is told.
struct Boot<'a> {
    cluster: &'a Cluster,
    /// The class's own user data.
    custom: &'a str,
    /// With `maxPods` and `clusterDNS` filled in, and expressions worked out.
    kubelet: Kubelet,
    labels: Labels,
    taints: &'a [Taint],
    raid0: bool,
    /// Bottlerocket's release, such as `v1.50.0`, if the alias or the image's name tells it.
    release: Option<&'a str>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error("user data comes to {0} bytes with the generated part, and EC2 takes {MOST_BYTES}")]
    TooLarge(usize),
    #[error("spec.userData {0}")]
    Malformed(String),
    #[error("spec.kubelet.{setting} does not work on {family}")]
    UnsupportedSetting { setting: String, family: AmiFamily },
    #[error("{0:?} cannot be part of a kubelet flag")]
    NotPlain(String),
    #[error("Windows nodes are not supported")]
    Windows,
}

impl From<Fault> for CloudError {
    fn from(fault: Fault) -> Self {
        let reason = match fault {
            Fault::TooLarge(_) => "UserDataSizeLimitExceeded",
            Fault::Malformed(_) => "InvalidUserData",
            Fault::UnsupportedSetting { .. } => "UnsupportedKubeletConfiguration",
            Fault::NotPlain(_) => "InvalidKubeletConfiguration",
            Fault::Windows => "WindowsNotSupported",
        };
        Self::invalid("write user data", reason, fault.to_string())
    }
}

pub(crate) fn render(cluster: &Cluster, spec: &LaunchSpec, candidate: &Candidate) -> CloudResult<String> {
    let class = &spec.class.spec;
    let mut kubelet = class.kubelet.clone().unwrap_or_default();
    kubelet.max_pods = candidate.max_pods.try_into().ok().map(IntOrString::Int);
    kubelet.kube_reserved.extend(candidate.computed.kube_reserved.clone());
    kubelet.system_reserved.extend(candidate.computed.system_reserved.clone());
    if kubelet.cluster_dns.is_empty() {
        kubelet.cluster_dns.extend(cluster.dns.map(|dns| dns.to_string()));
    }
    let mut labels = spec.labels.clone();
    labels.retain(|key, _| kubelet_may_set(key));
    labels.insert(keys::DO_NOT_SYNC_TAINTS.to_owned(), "true".to_owned());
    if candidate.facts.nvidia_gpus().is_some() {
        labels.entry(NVIDIA_GPU_PRESENT.to_owned()).or_insert_with(|| "true".to_owned());
    }
    let image = spec.class.status.iter().flat_map(|status| &status.amis).find(|image| image.id == candidate.image);
    let boot = Boot {
        cluster,
        custom: class.user_data.as_deref().unwrap_or_default(),
        kubelet,
        labels,
        taints: &spec.taints,
        raid0: class.instance_store_policy == Some(InstanceStorePolicy::Raid0),
        release: class.alias().and_then(|alias| alias.version).or_else(|| bottlerocket::release(&image?.name)),
    };
    Ok(boot.render(class.family())?)
}

/// The kubelet refuses to start with most labels of Kubernetes' own domains. They are added at registration.
fn kubelet_may_set(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    !["kubernetes.io", "k8s.io"]
        .iter()
        .any(|own| domain.strip_suffix(own).is_some_and(|s| s.is_empty() || s.ends_with('.')))
}

impl Boot<'_> {
    fn render(&self, family: AmiFamily) -> Result<String, Fault> {
        if let Some(setting) = self.unsupported_setting(family) {
            return Err(Fault::UnsupportedSetting { setting: setting.to_owned(), family });
        }
        let text = match family {
            AmiFamily::AL2023 => al2023::render(self)?,
            AmiFamily::AL2 => al2::render(self)?,
            AmiFamily::Bottlerocket => bottlerocket::render(self)?,
            AmiFamily::Custom => self.custom.to_owned(),
            AmiFamily::Windows2019 | AmiFamily::Windows2022 | AmiFamily::Windows2025 => return Err(Fault::Windows),
        };
        if text.len() > MOST_BYTES { Err(Fault::TooLarge(text.len())) } else { Ok(text) }
    }

    fn max_pods(&self) -> Option<i32> {
        if let Some(IntOrString::Int(pods)) = self.kubelet.max_pods { Some(pods) } else { None }
    }

    fn unsupported_setting(&self, family: AmiFamily) -> Option<&str> {
        let mut further = self.kubelet.other.keys().map(String::as_str);
        match family {
            // Taints come from the pool.
            AmiFamily::AL2023 => further.find(|key| *key == "registerWithTaints"),
            AmiFamily::Bottlerocket if self.kubelet.pods_per_core.is_some_and(|pods| pods > 0) => Some("podsPerCore"),
            AmiFamily::AL2 if self.kubelet.cluster_dns.len() > 1 => Some("clusterDNS with several addresses"),
            AmiFamily::AL2 | AmiFamily::Bottlerocket => further.next(),
            _ => None,
        }
    }
}

/// `k=v,k=v` for a kubelet flag. Flags pass through a shell and systemd, which have no common way to escape, so
/// anything that could be more than text to either is refused. No valid label, taint or quantity is.
fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>, separator: char) -> Result<String, Fault> {
    let pair = |(key, value): (&String, &String)| Ok(format!("{}{separator}{}", plain(key)?, plain(value)?));
    Ok(pairs.into_iter().map(pair).collect::<Result<Vec<_>, _>>()?.join(","))
}

fn plain(text: &str) -> Result<&str, Fault> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./%+".contains(c));
    if is_plain { Ok(text) } else { Err(Fault::NotPlain(text.to_owned())) }
}
