//! `tenon catalog`.

use serde_json::Value;

use crate::{items, tenon};

fn names(args: &[&str]) -> Vec<String> {
    let listing = tenon(&[&["catalog", "-o", "json"], args].concat()).json();
    items(&listing["instanceTypes"]).iter().map(|one| one["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_table_shows_gpus_and_prices() {
    insta::assert_snapshot!(
        tenon(&["catalog", "g5.xlarge", "g5.12xlarge", "g6f.large", "m6i.large", "p5.48xlarge"]).stdout
    );
}

#[test]
fn types_are_found_by_name_family_gpu_or_prefix() {
    assert_eq!(names(&["G4DN.xlarge"]), ["g4dn.xlarge"]);
    assert_eq!(names(&["p5"]), ["p5.4xlarge", "p5.48xlarge"]);
    assert_eq!(names(&["a10g"]), names(&["g5"]));
    assert_eq!(names(&["g5*"]), [names(&["g5"]), names(&["g5g"])].concat());
    assert_eq!(names(&["--gpus", "m6i", "p5"]), names(&["p5"]));
}

#[test]
fn an_unknown_type_suggests_the_near_name() {
    let run = tenon(&["catalog", "g4dn.xlrage"]);
    assert_eq!(run.code, 2);
    assert!(run.stderr.contains("did you mean g4dn.xlarge?"), "{}", run.stderr);
}

#[test]
fn yaml_shows_the_predicted_slices() {
    let listing: Value = serde_saphyr::from_str(&tenon(&["catalog", "g5.12xlarge", "-o", "yaml"]).stdout).unwrap();
    let slices = items(&listing["instanceTypes"][0]["resourceSliceTemplates"]);
    let gpus = items(&slices.iter().find(|slice| slice["driver"] == "gpu.nvidia.com").unwrap()["devices"]);
    assert_eq!(gpus.len(), 4);
    assert_eq!(gpus[0]["attributes"]["productName"]["string"], "NVIDIA A10G");
}
