//! Objects as JSON text. Lists and watches carry these, so an object that does not decode fails alone.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Resource, api::ApiResource, core::DynamicResourceScope};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Identity {
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    pub resource_version: Option<String>,
}

impl Identity {
    pub(crate) fn of(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        serde_json::from_str(json).map(|Object { metadata }| metadata)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Raw {
    pub identity: Identity,
    pub json: Box<RawValue>,
    /// Holds the version, which is all that a watcher reads.
    metadata: ObjectMeta,
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let identity = Identity::of(json.get()).map_err(D::Error::custom)?;
        let metadata = ObjectMeta { resource_version: identity.resource_version.clone(), ..Default::default() };
        Ok(Self { identity, json, metadata })
    }
}

impl Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
