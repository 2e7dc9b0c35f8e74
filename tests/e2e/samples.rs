//! Every file in `config/samples`.

use std::path::{Path, PathBuf};
use std::process::Command;

use tenon_testbed::{ControlPlane, ControlPlaneOptions, Object, Value, run};

use crate::project_path;

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[tokio::test]
async fn each_sample_plans_without_a_warning_and_is_accepted_by_the_api_server() {
    let options = ControlPlaneOptions { scheduler: false, controller_manager: false, ..ControlPlaneOptions::default() };
    let plane = ControlPlane::with(options).await;
    let crds = project_path("charts/tenon/crds").display().to_string();
    plane.kubectl(&["create", "-f", &crds]).success();
    plane.kubectl(&["wait", "--for=condition=Established", "--timeout=3m", "-f", &crds]).success();

    let samples = files(&project_path("config/samples"));
    assert!(!samples.is_empty());
    for sample in samples.iter().map(|path| path.to_str().unwrap()) {
        let plan = run(Command::new(env!("CARGO_BIN_EXE_tenon")).args(["plan", "-o", "json", "-f", sample])).success();
        let plan: Value = serde_json::from_str(&plan).unwrap();
        // Spot prices are never known offline.
        let mut warnings = plan.items("/warnings").iter().filter(|warning| warning["reason"] != "SpotPricedAsOnDemand");
        assert_eq!(warnings.next(), None, "{sample}");
        plane.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", sample]).success();
    }
}
