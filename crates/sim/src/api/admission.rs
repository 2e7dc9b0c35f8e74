//! The defaults that the API server fills in, and the mistakes that it refuses.

use itertools::Itertools;
use serde_json::{Value, json};
use tenon_api::keys::is_qualified_name;

use super::{NODE_CLAIMS, NODES, PODS, Refusal, Store, schema};
use crate::Object;

const MOST_ANNOTATION_BYTES: usize = 256 << 10;
const CLUSTER_WIDE: [&str; 11] = [
    "csinodes",
    "deviceclasses",
    "devicetaintrules",
    "namespaces",
    "nodes",
    "persistentvolumes",
    "priorityclasses",
    "resourceslices",
    "runtimeclasses",
    "storageclasses",
    "volumeattachments",
];

pub(crate) fn is_namespaced(collection: &str) -> bool {
    schema::of(collection).map_or(!CLUSTER_WIDE.contains(&collection), |definition| definition.is_namespaced)
}

pub(super) fn admit(store: &Store, collection: &str, object: &mut Value, old: Option<&Value>) -> Result<(), Refusal> {
    tidy(object);
    if let Some(definition) = schema::of(collection) {
        definition.apply(object).map_err(Refusal::invalid)?;
    }
    if collection == PODS && old.is_none() {
        complete_pod(store, object)?;
    }
    fault(collection, object, old).map_or(Ok(()), |fault| Err(Refusal::invalid(format!("{}: {fault}", object.key()))))
}

/// Drops nulls, and writes the amounts of resources as strings.
fn tidy(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => fields.retain(|name, field| {
            if name == "resources" {
                let lists = field.as_object_mut().into_iter().flat_map(|lists| lists.values_mut());
                let amounts = lists.filter_map(Value::as_object_mut).flat_map(|list| list.values_mut());
                amounts.filter(|amount| amount.is_number()).for_each(|amount| *amount = amount.to_string().into());
            }
            tidy(field);
            !field.is_null()
        }),
        _ => {}
    }
}

fn fault(collection: &str, object: &Value, old: Option<&Value>) -> Option<String> {
    let entries = |field: &str| object["metadata"][field].as_object().into_iter().flatten();
    let is_label_value = |text: &str| text.is_empty() || (is_qualified_name(text) && !text.contains('/'));
    let is_new = |key: &str, value: &Value| old.is_none_or(|old| old["metadata"]["labels"][key] != *value);
    let mut labels = entries("labels").filter(|(key, value)| is_new(key, value));
    if let Some((key, value)) =
        labels.find(|(key, it)| !is_qualified_name(key) || !it.as_str().is_some_and(is_label_value))
    {
        return Some(format!("the label {key}={value} is not valid"));
    }
    if entries("annotations").map(|(key, it)| key.len() + it.text("").len()).sum::<usize>() > MOST_ANNOTATION_BYTES {
        return Some("its annotations are too long".to_owned());
    }
    let taints = object.items("/spec/taints").iter();
    if collection == NODES && !taints.map(|taint| (taint.text("/key"), taint.text("/effect"))).all_unique() {
        return Some("taints must be unique by key and effect".to_owned());
    }
    let old = old?;
    let held = old.items("/metadata/finalizers");
    if old.is_deleting() && object.items("/metadata/finalizers").iter().any(|finalizer| !held.contains(finalizer)) {
        return Some("no new finalizers can be added if the object is being deleted".to_owned());
    }
    let is_fixed = matches!(collection, NODE_CLAIMS | "provisioningrequests");
    (is_fixed && object["spec"] != old["spec"]).then(|| "its spec is immutable".to_owned())
}

fn complete_pod(store: &Store, pod: &mut Value) -> Result<(), Refusal> {
    let priority = match pod.text("/spec/priorityClassName") {
        "" => json!(0),
        "system-cluster-critical" => json!(2_000_000_000),
        "system-node-critical" => json!(2_000_001_000),
        name => {
            let missing = || Refusal::new(403, "Forbidden", format!("no PriorityClass with name {name} was found"));
            store.get("priorityclasses", name).ok_or_else(missing)?["value"].clone()
        }
    };
    let mut tolerations = pod.items("/spec/tolerations").to_vec();
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let covers =
            |it: &Value| [key, ""].contains(&it.text("/key")) && ["NoExecute", ""].contains(&it.text("/effect"));
        if !tolerations.iter().any(covers) {
            tolerations
                .push(json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}));
        }
    }
    let spec = &mut pod["spec"];
    spec["tolerations"] = tolerations.into();
    for (field, default) in [
        ("priority", priority),
        ("restartPolicy", json!("Always")),
        ("schedulerName", json!("default-scheduler")),
        ("terminationGracePeriodSeconds", json!(30)),
    ] {
        if spec[field].is_null() {
            spec[field] = default;
        }
    }
    for container in spec["containers"].as_array_mut().into_iter().flatten() {
        let mut requests = container.at("/resources/limits").clone();
        if requests.is_object() {
            json_patch::merge(&mut requests, container["resources"].get("requests").unwrap_or(&json!({})));
            container["resources"]["requests"] = requests;
        }
    }
    if pod["status"]["phase"].is_null() {
        pod["status"]["phase"] = json!("Pending");
    }
    Ok(())
}
