//! DaemonSets: the pods that every matching node will run.

use std::sync::Arc;

use k8s_openapi::api::{apps::v1 as apps, core::v1 as core};

use crate::{Effect, Invalid, Labels, ObjectKey, PodShape, Taint, Toleration, meta::annotation};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DaemonSet {
    pub key: ObjectKey,
    /// The labels of its pods.
    pub labels: Labels,
    /// Those of its pods. Charts keep a checksum of their configuration here.
    pub annotations: Labels,
    /// Counts the changes of its template. Each pod has its own in the label `pod-template-generation`.
    pub template_generation: Option<String>,
    /// The shape of its pods, with the tolerations that the DaemonSet controller adds.
    pub shape: Arc<PodShape>,
    /// Init containers first. They tell which driver or plugin it runs.
    pub containers: Vec<Program>,
    /// The template's, for admission to fill in and for the ConfigMaps that it names.
    pub spec: Arc<core::PodSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    pub name: String,
    pub image: String,
    /// The command followed by its arguments.
    pub words: Vec<String>,
    /// The variables that have a literal value.
    pub env: Labels,
}

impl DaemonSet {
    /// Whether a node like this gets one of its pods.
    pub fn runs_on(&self, node_name: &str, labels: &Labels, taints: &[Taint]) -> bool {
        self.shape.may_run_on(node_name, labels, taints)
    }
}

impl TryFrom<&apps::DaemonSet> for DaemonSet {
    type Error = Invalid;

    fn try_from(set: &apps::DaemonSet) -> Result<Self, Invalid> {
        const SPEC: &str = "spec.template.spec";
        let template = &set.spec.template;
        let spec = template.spec.as_ref().ok_or_else(|| Invalid::new(SPEC, "is missing"))?;
        let labels = template.metadata.as_ref().and_then(|meta| meta.labels.clone()).unwrap_or_default();
        let mut shape = PodShape::of_template(spec, &labels).map_err(|fault| fault.within(SPEC))?;
        shape.tolerations.extend(implied_tolerations(shape.host_network));
        Ok(Self {
            key: (&set.metadata).into(),
            labels,
            annotations: template.metadata.as_ref().and_then(|meta| meta.annotations.clone()).unwrap_or_default(),
            template_generation: annotation(&set.metadata, "deprecated.daemonset.template.generation")
                .map(str::to_owned),
            shape: Arc::new(shape),
            containers: spec.init_containers.iter().flatten().chain(&spec.containers).map(Program::from).collect(),
            spec: Arc::new(spec.clone()),
        })
    }
}

impl From<&core::Container> for Program {
    fn from(container: &core::Container) -> Self {
        Self {
            name: container.name.clone(),
            image: container.image.clone().unwrap_or_default(),
            words: container.command.iter().chain(&container.args).flatten().cloned().collect(),
            env: (container.env.iter().flatten())
                .filter_map(|variable| Some((variable.name.clone(), variable.value.clone()?)))
                .collect(),
        }
    }
}

fn implied_tolerations(host_network: bool) -> impl Iterator<Item = Toleration> {
    [
        ("not-ready", Effect::NoExecute),
        ("unreachable", Effect::NoExecute),
        ("disk-pressure", Effect::NoSchedule),
        ("memory-pressure", Effect::NoSchedule),
        ("pid-pressure", Effect::NoSchedule),
        ("unschedulable", Effect::NoSchedule),
    ]
    .into_iter()
    .chain(host_network.then_some(("network-unavailable", Effect::NoSchedule)))
    .map(|(name, effect)| Toleration::of_key(&format!("node.kubernetes.io/{name}"), effect))
}
