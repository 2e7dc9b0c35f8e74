//! The chart's CRDs, as far as they default, prune and require fields. Their CEL rules are not evaluated.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{LazyLock, OnceLock},
};

use serde_json::Value;

use crate::{Object, documents};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/tenon/crds");

/// By plural. Each is read when it is first needed.
static DEFINITIONS: LazyLock<BTreeMap<String, (PathBuf, OnceLock<Definition>)>> = LazyLock::new(|| {
    let files = fs::read_dir(FOLDER).expect("the chart's CRDs").flatten().map(|entry| entry.path());
    let plural = |path: &PathBuf| Some(path.file_stem()?.to_str()?.rsplit_once('_')?.1.to_owned());
    files.filter_map(|path| Some((plural(&path)?, (path, OnceLock::new())))).collect()
});

pub(super) struct Definition {
    pub is_namespaced: bool,
    root: Schema,
}

pub(super) fn of(collection: &str) -> Option<&'static Definition> {
    let (path, definition) = DEFINITIONS.get(collection)?;
    Some(definition.get_or_init(|| {
        let crd = documents(&fs::read_to_string(path).expect("a readable CRD")).remove(0);
        let stored = crd.items("/spec/versions").iter().find(|version| version["storage"] == true);
        let mut root = Schema::new(stored.expect("a stored version").at("/schema/openAPIV3Schema"));
        root.properties.extend(["apiVersion", "kind", "metadata"].map(|name| (name.to_owned(), Schema::default())));
        Definition { is_namespaced: crd["spec"]["scope"] == "Namespaced", root }
    }))
}

impl Definition {
    pub(super) fn apply(&self, object: &mut Value) -> Result<(), String> {
        self.root.apply(object)
    }
}

#[derive(Default)]
struct Schema {
    properties: BTreeMap<String, Schema>,
    /// For the items of an array, or the values of a map.
    element: Option<Box<Schema>>,
    required: Vec<String>,
    allowed: Vec<Value>,
    default: Option<Value>,
}

impl Schema {
    fn new(source: &Value) -> Self {
        let properties = source["properties"].as_object().into_iter().flatten();
        let element = source.get("items").or(source.get("additionalProperties"));
        Self {
            properties: properties.map(|(name, schema)| (name.clone(), Self::new(schema))).collect(),
            element: element.map(|schema| Box::new(Self::new(schema))),
            required: source.items("/required").iter().map(|name| name.text("").to_owned()).collect(),
            allowed: source.items("/enum").to_vec(),
            default: source.get("default").cloned(),
        }
    }

    fn apply(&self, value: &mut Value) -> Result<(), String> {
        match (value, &self.element) {
            (Value::Array(items), Some(element)) => items.iter_mut().try_for_each(|item| element.apply(item)),
            (Value::Object(map), Some(element)) => map.values_mut().try_for_each(|value| element.apply(value)),
            (Value::Object(fields), None) if !self.properties.is_empty() => {
                fields.retain(|name, _| self.properties.contains_key(name));
                for (name, schema) in &self.properties {
                    if let Some(default) = schema.default.as_ref().filter(|_| !fields.contains_key(name)) {
                        fields.insert(name.clone(), default.clone());
                    }
                    match fields.get_mut(name) {
                        Some(field) => schema.apply(field).map_err(|fault| format!(".{name}{fault}"))?,
                        None if self.required.contains(name) => return Err(format!(".{name}: required value")),
                        None => {}
                    }
                }
                Ok(())
            }
            (value, _) if self.allowed.is_empty() || self.allowed.contains(value) => Ok(()),
            (value, _) => Err(format!(": unsupported value {value}")),
        }
    }
}
