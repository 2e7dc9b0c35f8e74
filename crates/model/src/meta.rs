//! Names, annotations and owners: what all objects have.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::Labels;

/// The identity of a namespaced object. Displays as `namespace/name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Another object in this one's namespace.
    #[must_use]
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self::new(&self.namespace, name)
    }
}

impl From<&ObjectMeta> for ObjectKey {
    fn from(meta: &ObjectMeta) -> Self {
        let namespace = meta.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        Self::new(namespace.unwrap_or("default"), name_of(meta))
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl serde::Serialize for ObjectKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// An object of any kind. Displays as `Kind/name` or `Kind/namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: &'static str,
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectRef {
    pub fn cluster(kind: &'static str, name: impl Into<String>) -> Self {
        Self { kind, namespace: None, name: name.into() }
    }

    pub fn namespaced(kind: &'static str, key: &ObjectKey) -> Self {
        Self { kind, namespace: Some(key.namespace.clone()), name: key.name.clone() }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{}/{namespace}/{}", self.kind, self.name),
            None => write!(f, "{}/{}", self.kind, self.name),
        }
    }
}

impl serde::Serialize for ObjectRef {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The object that controls another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

impl Owner {
    pub fn of(meta: &ObjectMeta) -> Option<Self> {
        let owners = meta.owner_references.as_deref()?;
        let owner = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first())?;
        Some(Self { kind: owner.kind.clone(), name: owner.name.clone() })
    }
}

pub(crate) fn name_of(meta: &ObjectMeta) -> String {
    meta.name.clone().unwrap_or_default()
}

pub(crate) fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The annotations that bear on provisioning. The rest, some of them large, are not worth their memory.
pub(crate) fn relevant_annotations(meta: &ObjectMeta) -> Labels {
    const PREFIXES: [&str; 9] = [
        "karpenter.sh/",
        "tenon.sh/",
        "autoscaling.x-k8s.io/",
        "cluster-autoscaler.kubernetes.io/",
        "controller.kubernetes.io/",
        "kubernetes.io/config.mirror",
        "leaderworkerset.sigs.k8s.io/",
        "yunikorn.apache.org/",
        "internal.yunikorn.apache.org/",
    ];
    meta.annotations
        .iter()
        .flatten()
        .filter(|(key, _)| PREFIXES.iter().any(|prefix| key.starts_with(prefix)))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// The API treats an empty string as an absent one.
pub(crate) fn non_empty(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.is_empty())
}
