//! What is found out about the cluster and about a class's resources.

use std::{fmt, net::IpAddr, time::Duration};

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use tenon_api::ec2nodeclass::{CapacityReservation, Subnet};
use tokio::{sync::Mutex, time::Instant};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundSubnet {
    pub subnet: Subnet,
    pub free_addresses: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FoundReservation {
    pub reservation: CapacityReservation,
    pub free: u32,
}

/// A minor release of Kubernetes 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubernetesVersion {
    pub minor: u32,
}

impl KubernetesVersion {
    /// The API server's version. `None` if it reports none that can be read.
    pub async fn of(client: &Client) -> kube::Result<Option<Self>> {
        // EKS reports minor versions such as `34+`.
        let minor = client.apiserver_version().await?.minor;
        Ok(minor.trim_end_matches('+').parse().ok().map(|minor| Self { minor }))
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)
    }
}

/// The API server's version as it was a moment ago, since a thousand stuck nodes may each want it.
#[derive(Default)]
pub(crate) struct RecentVersion(Mutex<Option<(Instant, Option<KubernetesVersion>)>>);

impl RecentVersion {
    const FRESH_FOR: Duration = Duration::from_secs(10);

    /// `None` if it cannot be had.
    pub(crate) async fn get(&self, client: &Client) -> Option<KubernetesVersion> {
        let mut known = self.0.lock().await;
        if known.is_none_or(|(read, _)| read.elapsed() > Self::FRESH_FOR) {
            let reply = tokio::time::timeout(Self::FRESH_FOR, KubernetesVersion::of(client)).await;
            *known = Some((Instant::now(), reply.ok().and_then(Result::ok).flatten()));
        }
        known.and_then(|(_, version)| version)
    }
}

/// The address of the cluster's DNS service. Without one, nodes derive it from the service range.
pub async fn cluster_dns(client: &Client) -> Option<IpAddr> {
    let service = Api::<Service>::namespaced(client.clone(), "kube-system").get_opt("kube-dns").await;
    let service = service.inspect_err(|error| tracing::warn!(%error, "cannot read the Service kube-dns")).ok()??;
    service.spec?.cluster_ip?.parse().ok()
}
