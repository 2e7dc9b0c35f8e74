//! Facts about the cluster that no watch brings.

use std::{net::IpAddr, time::Duration};

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use tenon_cloud::KubernetesVersion;
use tokio::{sync::Mutex, time::Instant};

/// The API server's version. `None` if it reports none that can be read.
pub async fn kubernetes_version(client: &Client) -> kube::Result<Option<KubernetesVersion>> {
    // EKS reports minor versions such as `34+`.
    let minor = client.apiserver_version().await?.minor;
    Ok(minor.trim_end_matches('+').parse().ok().map(|minor| KubernetesVersion { minor }))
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
            let reply = tokio::time::timeout(Self::FRESH_FOR, kubernetes_version(client)).await;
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
