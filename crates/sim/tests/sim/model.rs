//! The simulator itself: it behaves as Kubernetes does, and repeats itself.

use tenon_sim::{Driver, Fault, How, Object, Sim, hours, json, manifests::*, minutes, seconds};

#[test]
fn a_job_gets_a_node_that_goes_after_it() {
    let sim = Sim::new();
    sim.apply(&merged(pool("gpu", &["g4dn"]), json!({"spec": {"disruption": {"consolidateAfter": "5m"}}})));
    sim.apply(&job(&running_for(gpu_pod("train", 1), hours(1)), 1));
    let node = sim.wait_ready("train", 1).remove(0);
    assert_eq!(node.label("node.kubernetes.io/instance-type"), "g4dn.xlarge");
    assert!((seconds(80)..seconds(90)).contains(&sim.runs()[0].wait().unwrap()));

    sim.advance(hours(2));
    assert!(sim.get("Job", "train").is("Complete"));
    assert_eq!(
        (sim.launches().len(), sim.machines().len(), sim.list("Node").len(), sim.removals().len()),
        (1, 0, 0, 0)
    );
    let paid_minutes = sim.bill() / 0.526 * 60.0;
    assert!((66.0..68.0).contains(&paid_minutes), "{paid_minutes}");
}

#[test]
fn claims_are_allocated_and_given_back() {
    let sim = Sim::with(|setup| setup.driver = Driver::Dra);
    sim.apply(&merged(pool("gpu", &["g4dn.xlarge"]), json!({"spec": {"limits": {"nodes": "1"}}})));
    sim.apply_all(&["first", "second"].map(|name| running_for(claim_pod(name, "one-gpu"), minutes(10))));
    sim.wait("both to end", hours(1), || sim.runs().iter().all(|run| run.succeeded));
    let runs = sim.runs();
    assert!(runs[0].ended <= runs[1].started || runs[1].ended <= runs[0].started, "{runs:?}");
    assert_eq!((sim.launches().len(), sim.list("ResourceClaim").len()), (1, 0));
}

#[test]
fn a_disruption_budget_holds_evictions_until_the_last_pod_is_ready_again() {
    let sim = Sim::new();
    let web = annotated(cpu_pod("web"), tenon_sim::READY_SECONDS, "100");
    sim.apply_all(&[pool("cpu", &["m6i.xlarge"]), deployment(&web, 3), pod_budget("web", 1)]);
    let nodes = sim.wait_ready("web", 3);
    assert_eq!(nodes.len(), 1);
    sim.delete("Node", nodes[0].name());
    sim.throughout("two pods are ready", hours(1), || sim.ready("web") >= 2);
    let removals = sim.removals();
    assert_eq!(removals.iter().map(|it| it.how).collect::<Vec<_>>(), [How::Evicted; 3]);
    assert!(removals.windows(2).all(|pair| pair[0].at + seconds(100) <= pair[1].at));
}

#[test]
fn the_scheduler_prefers_the_emptier_node_unless_the_pod_is_nominated() {
    let sim = Sim::new();
    sim.stop();
    for (name, cpu) in [("small", "4"), ("large", "16")] {
        let status = json!({"allocatable": {"cpu": cpu, "memory": format!("{cpu}Gi"), "pods": "10"}});
        sim.apply(&merged(object("v1", "Node", name, json!({})), json!({"status": status})));
    }
    sim.apply_all(&[cpu_pod("free"), merged(cpu_pod("led"), json!({"status": {"nominatedNodeName": "small"}}))]);
    assert_eq!([sim.wait_ready("free", 1)[0].name(), sim.wait_ready("led", 1)[0].name()], ["large", "small"]);
}

#[test]
fn a_pod_that_is_tried_while_its_node_is_closed_loses_its_nomination() {
    let sim = Sim::new();
    sim.stop();
    let closed = |name| object("v1", "Node", name, json!({"unschedulable": true}));
    let nomination_after = |change: &dyn Fn()| {
        change();
        sim.advance(seconds(1));
        sim.get("Pod", "led").text("/status/nominatedNodeName").to_owned()
    };
    assert_eq!(nomination_after(&|| sim.apply_all(&[closed("own"), cpu_pod("led")])), "");
    let nominate = || sim.patch("Pod", "led", json!({"status": {"nominatedNodeName": "own"}}));
    assert_eq!(nomination_after(&nominate), "own");
    assert_eq!(nomination_after(&|| sim.apply(&closed("other"))), "");
}

#[test]
fn the_pods_of_a_silent_node_are_replaced_after_their_toleration() {
    let sim = Sim::new();
    sim.apply_all(&[pool("cpu", &["m6i"]), deployment(&cpu_pod("web"), 1)]);
    let node = sim.wait_ready("web", 1).remove(0);
    sim.change(node.name(), |boot| boot.is_silent = true);
    let took = sim.wait("a new pod", hours(1), || sim.runs().len() == 2);
    assert!((seconds(349)..seconds(352)).contains(&took), "{took:?}");
}

#[test]
fn one_seed_gives_one_log() {
    let log = |seed| {
        let sim = Sim::with(|setup| setup.seed = seed);
        sim.inject(Fault::aws("launch").kill_after());
        sim.inject(Fault::api("write", "*").lose_reply().chance(0.1));
        sim.apply_all(&[
            pool("any", &["g4dn", "m6i"]),
            deployment(&gpu_pod("serve", 1), 3),
            deployment(&cpu_pod("web"), 5),
        ]);
        sim.wait_ready("serve", 3);
        sim.release_image();
        sim.advance(minutes(20));
        sim.log()
    };
    let first = log(1);
    first.iter().zip(log(1)).for_each(|(first, second)| assert_eq!(*first, second));
    assert_ne!(first, log(2));
}
