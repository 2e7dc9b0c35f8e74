//! The chart's CRDs are generated. `UPDATE_CRDS=1 cargo test -p tenon-api` writes them anew.
#![allow(clippy::unwrap_used)]

use std::{collections::BTreeMap, env, fs, path::Path};

fn generated() -> BTreeMap<String, String> {
    let file = |crd: &k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition| {
        let name = format!("{}_{}.yaml", crd.spec.group, crd.spec.names.plural);
        let yaml = serde_saphyr::to_string(crd).unwrap();
        (name, format!("# Generated from crates/api by `UPDATE_CRDS=1 cargo test -p tenon-api`.\n{yaml}"))
    };
    tenon_api::crds().iter().map(file).collect()
}

#[test]
fn the_charts_crds_match_the_types() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../charts/tenon/crds");
    let generated = generated();
    if env::var_os("UPDATE_CRDS").is_some() {
        fs::create_dir_all(&folder).unwrap();
        for (name, text) in &generated {
            fs::write(folder.join(name), text).unwrap();
        }
    }
    let mut stored: Vec<_> =
        fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    stored.sort();
    assert_eq!(stored, generated.keys().cloned().collect::<Vec<_>>());
    for (name, text) in &generated {
        let is_current = fs::read_to_string(folder.join(name)).unwrap() == *text;
        assert!(is_current, "{name} is stale: run `UPDATE_CRDS=1 cargo test -p tenon-api`");
    }
}
