//! Today's controller takes over from release 8556e64, which was killed with work half done.

use tenon_sim::{Object, Sim, Value, hours, manifests::*, seconds};

#[test]
fn a_move_a_request_and_a_launch_are_finished_and_no_node_drifts() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released/state.json");
    let state: Value = serde_json::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
    let sim = Sim::restore(&state);
    let recorded =
        |key: &str| sim.list("NodeClaim").into_iter().find(|claim| !claim.annotation(key).is_empty()).unwrap();
    let [old, new, launching] = ["tenon.sh/disruption", "tenon.sh/replaces", "tenon.sh/launch"].map(recorded);
    let learnt = || {
        let all: Value = serde_json::from_str(sim.get("NodePool", "gpu").annotation("tenon.sh/learnt")).unwrap();
        all["types"]["g4dn.xlarge"]["allocatableMemory"].as_u64().unwrap()
    };
    let memory = learnt();
    sim.throughout("what was learnt is kept", seconds(30), || learnt() == memory);
    assert!(!launching.is("Launched") && !sim.get("ProvisioningRequest", "train").is("Provisioned"));
    let none_drifts = || sim.list("NodeClaim").iter().all(|claim| !claim.is("Drifted"));

    sim.wait("the request", hours(1), || !none_drifts() || sim.get("ProvisioningRequest", "train").is("Provisioned"));
    let pod =
        annotated(in_pool(gpu_pod("train", 1), "gang"), "autoscaling.x-k8s.io/consume-provisioning-request", "train");
    sim.apply(&job(&pod, 2));
    sim.throughout("no node drifts", hours(2), none_drifts);

    assert_eq!(["job", "web", "late", "train"].map(|app| sim.ready(app)), [1, 1, 1, 2]);
    let claim_under = |app| sim.claim_of(sim.pods(app)[0].node_name().unwrap()).name().to_owned();
    assert_eq!([claim_under("web"), claim_under("late")], [new.name(), launching.name()]);
    assert!(sim.find("NodeClaim", old.name()).is_none());
    assert_eq!((sim.launches().len(), sim.removals().len()), (state.items("/instances").len(), 1));
    assert_eq!([sim.violations(), sim.loose_ends()].concat(), [""; 0]);
}
