//! PyTorchJobs, for their templates. Under Volcano their operator makes no pod until the job's PodGroup is admitted.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;

use super::group::{Foreign, Group, Role, Unread, count, template};
use crate::Invalid;

pub const VERSIONS: &[&str] = &["kubeflow.org/v1"];

#[derive(Clone, Debug, PartialEq)]
pub struct PyTorchJob(Vec<Role>);

impl PyTorchJob {
    /// The job's PodGroup, with a template for each of its roles.
    pub(super) fn complete(&self, group: &Group) -> Group {
        let minimum = |role: &Role| group.sets.iter().find(|own| own.name == role.name).map_or(0, |own| own.minimum);
        Group {
            sets: self.0.iter().map(|role| Role { minimum: minimum(role), ..role.clone() }).collect(),
            ..group.clone()
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pytorch_replica_specs: BTreeMap<String, Replicas>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Replicas {
    replicas: Option<i64>,
    template: core::PodTemplateSpec,
}

pub type AnyPyTorchJob = Foreign<Spec, Unread>;

impl TryFrom<&AnyPyTorchJob> for PyTorchJob {
    type Error = Invalid;

    fn try_from(Foreign { spec, .. }: &AnyPyTorchJob) -> Result<Self, Invalid> {
        let role = |name: &str, own: &Replicas| {
            let template = template(&own.template).map_err(|fault| fault.within("template"))?;
            Ok(Role::whole(&name.to_lowercase(), count("replicas", own.replicas.unwrap_or(1))?, Some(template)))
        };
        let roles = spec.pytorch_replica_specs.iter().map(|(name, own)| {
            role(name, own).map_err(|fault: Invalid| fault.within(format_args!("spec.pytorchReplicaSpecs.{name}")))
        });
        roles.collect::<Result<_, _>>().map(Self)
    }
}
