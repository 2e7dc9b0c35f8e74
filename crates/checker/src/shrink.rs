//! Runs a property over seeds, and cuts a cluster that breaks it down to what matters.

use std::ops::Range;

use itertools::Itertools;
use serde_json::Value;
use tenon_catalog::Catalog;
use tenon_planner::{Options, Plan};

/// `0..usual`, unless `TENON_SEEDS` names a range such as `0..5000`.
pub fn seeds(usual: u64) -> Range<u64> {
    let Ok(range) = std::env::var("TENON_SEEDS") else { return 0..usual };
    let bounds = range.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    bounds.expect("TENON_SEEDS is a range such as 0..5000")
}

/// What the product makes of the objects, from their text onwards.
pub fn plan(objects: &[Value], catalog: &Catalog) -> Plan {
    let loaded = tenon_manifest::from_str(&objects.iter().join("\n")).unwrap_or_else(|error| panic!("{error}"));
    tenon_planner::plan(&loaded.snapshot, catalog, &Options::default())
}

pub fn to_yaml(objects: &[Value]) -> String {
    objects.iter().join("\n---\n")
}

/// Panics with the seeds that break the property, and a small cluster for each kind of fault.
pub fn for_seeds(usual: u64, generate: impl Fn(u64) -> Vec<Value>, property: impl Fn(&[Value]) -> Result<(), String>) {
    let kind = |objects: &[Value]| Some(property(objects).err()?.split(' ').next()?.to_owned());
    let broken = seeds(usual).filter_map(|seed| Some((kind(&generate(seed))?, seed))).into_group_map();
    let report = |(fault, seeds): (&String, &Vec<u64>)| {
        let smallest = seeds.iter().map(|seed| generate(*seed)).min_by_key(Vec::len).unwrap_or_default();
        let smallest = shrink(smallest, |objects| kind(objects).as_ref() == Some(fault));
        format!("# Seeds {seeds:?}\n# {}\n{}", property(&smallest).err().unwrap_or_default(), to_yaml(&smallest))
    };
    assert!(broken.is_empty(), "\n{}", broken.iter().map(report).join("\n\n"));
}

fn shrink(mut objects: Vec<Value>, fails: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    loop {
        let before = objects.clone();
        for index in (0..objects.len()).rev() {
            for simpler in simplifications(&objects, index) {
                if fails(&simpler) {
                    objects = simpler;
                    break;
                }
            }
        }
        if objects == before {
            return objects;
        }
    }
}

/// The cluster without one object, or without one of that object's rules.
fn simplifications(objects: &[Value], index: usize) -> Vec<Vec<Value>> {
    #[rustfmt::skip]
    const RULES: [&str; 19] = [
        "/spec/affinity/nodeAffinity", "/spec/affinity/podAffinity", "/spec/affinity/podAntiAffinity",
        "/spec/topologySpreadConstraints", "/spec/nodeSelector", "/spec/tolerations", "/spec/volumes",
        "/spec/initContainers", "/spec/resources", "/spec/runtimeClassName", "/spec/priorityClassName",
        "/spec/containers/0/ports", "/spec/limits", "/spec/weight", "/spec/template/metadata/labels",
        "/spec/template/spec/taints", "/spec/template/spec/startupTaints", "/spec/template/spec/requirements/2",
        "/spec/template/spec/requirements/1",
    ];
    let Some(object) = objects.get(index) else { return Vec::new() };
    let others = || objects.iter().enumerate().filter(|(other, _)| *other != index).map(|(_, other)| other);
    let name = &object["metadata"]["name"];
    let is_needed = match object["kind"].as_str() {
        Some("Pod") => !object["metadata"]["ownerReferences"].is_null(),
        Some("NodePool" | "DaemonSet" | "Node") => false,
        _ => others().any(|other| other["kind"] != object["kind"] && other.to_string().contains(&name.to_string())),
    };
    // A node goes together with its claim, its devices and its pods, and a DaemonSet with its pods.
    let goes_with_it = |other: &Value| match object["kind"].as_str() {
        Some("Node") => other["kind"] != "NodePool" && other.to_string().contains(&name.to_string()),
        _ => other["metadata"]["ownerReferences"][0]["name"] == *name,
    };
    let has_nodes = object["kind"] == "NodePool"
        && others().any(|other| other["metadata"]["labels"]["karpenter.sh/nodepool"] == *name);
    let without = (!is_needed && !has_nodes).then(|| others().filter(|other| !goes_with_it(other)).cloned().collect());

    let rules = RULES.iter().filter(|_| object["kind"] == "Pod" || object["kind"] == "NodePool");
    let simpler = rules.filter_map(|pointer| {
        let mut objects = objects.to_vec();
        let (parent, last) = pointer.rsplit_once('/')?;
        match objects[index].pointer_mut(parent)? {
            Value::Object(fields) => fields.remove(last)?,
            Value::Array(items) => {
                last.parse().ok().filter(|item| *item < items.len()).map(|item| items.remove(item))?
            }
            _ => return None,
        };
        Some(objects)
    });
    without.into_iter().chain(simpler).collect()
}
