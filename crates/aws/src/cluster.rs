//! What a node must be told to join the cluster.

use std::net::IpAddr;

use tenon_api::ec2nodeclass::AmiFamily;
use tenon_cloud::{CloudError, CloudResult};

use crate::{Aws, call::call};

#[derive(Clone, Debug, Default)]
pub(crate) struct Cluster {
    pub(crate) name: String,
    pub(crate) endpoint: String,
    /// Base64 of the PEM.
    pub(crate) ca_bundle: String,
    pub(crate) service_cidr: String,
    pub(crate) dns: Option<IpAddr>,
}

impl Cluster {
    pub(crate) fn is_ipv6(&self) -> bool {
        self.dns.map_or_else(|| self.service_cidr.contains(':'), |dns| dns.is_ipv6())
    }
}

impl Aws {
    /// EKS is asked only for what the settings leave open, so that other clusters work too.
    pub(crate) async fn cluster(&self, family: AmiFamily) -> CloudResult<Cluster> {
        let set = Cluster {
            name: self.settings.cluster_name.clone(),
            endpoint: self.settings.cluster_endpoint.clone().unwrap_or_default(),
            ca_bundle: self.settings.cluster_ca_bundle.clone().unwrap_or_default(),
            service_cidr: String::new(),
            dns: self.settings.cluster_dns,
        };
        let complete = !set.endpoint.is_empty() && !set.ca_bundle.is_empty();
        if family == AmiFamily::Custom || (complete && family != AmiFamily::AL2023) {
            return Ok(set);
        }
        let described = self.cluster.get_or_try_init(|| self.complete(set)).await;
        let explain =
            |error: CloudError| if error.is_final() { CloudError { reason: UNRESOLVED, ..error } } else { error };
        described.cloned().map_err(explain)
    }

    async fn complete(&self, mut cluster: Cluster) -> CloudResult<Cluster> {
        let described = call("DescribeCluster", self.eks.describe_cluster().name(&cluster.name).send()).await?.cluster;
        let described = described.as_ref();
        let network = described.and_then(|eks| eks.kubernetes_network_config());
        let answers = [
            ("endpoint", &mut cluster.endpoint, described.and_then(|eks| eks.endpoint())),
            ("certificate", &mut cluster.ca_bundle, described.and_then(|eks| eks.certificate_authority()?.data())),
            (
                "service range",
                &mut cluster.service_cidr,
                network.and_then(|n| n.service_ipv6_cidr().or(n.service_ipv4_cidr())),
            ),
        ];
        for (what, field, answer) in answers.into_iter().filter(|(_, field, _)| field.is_empty()) {
            let missing = || CloudError::invalid("DescribeCluster", UNRESOLVED, format!("the cluster has no {what}"));
            answer.ok_or_else(missing)?.clone_into(field);
        }
        Ok(cluster)
    }
}

const UNRESOLVED: &str = "ClusterCIDRResolutionFailed";
