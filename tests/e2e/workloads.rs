//! A plan's price survives the real scheduler, in whatever order the nodes come up, and consolidation finds it again.
//!
//! `WORKLOADS=all`, or a list of names with commas, runs others of `tests/workloads` in place of the usual ones.
//! `WORKLOADS_SEED` sets the order, `WORKLOADS_HOLD` the longest hold, and `WORKLOADS_REST` the seconds for which the
//! fleet must then stay as it is.

use std::time::{Duration, Instant};

use tenon_testbed::{Boot, Driver, Object, TestBed, Value, documents, eventually, eventually_within, json};

use crate::{bare_setup, project_file, project_path};

const USUAL: &str = "llm-serving-dra,training-dra";
const TOLERANCE: f64 = 1.03;
/// Well over the time between two moves.
const AT_REST: Duration = Duration::from_secs(30);

fn setting(name: &str, default: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| default.to_owned())
}

fn chosen(usual: &str) -> Vec<String> {
    let names = setting("WORKLOADS", usual);
    let files = std::fs::read_dir(project_path("tests/workloads")).unwrap().map(|it| it.unwrap().path());
    let all = files.map(|file| file.file_stem().unwrap().to_str().unwrap().to_owned());
    let mut chosen: Vec<_> = all.filter(|name| names == "all" || names.split(',').any(|it| it == name)).collect();
    assert!(!chosen.is_empty(), "no workload is named {names}");
    chosen.sort();
    chosen
}

#[tokio::test]
async fn the_fleet_that_binds_every_pod_costs_what_was_planned() {
    let mut over = Vec::new();
    for name in chosen(USUAL) {
        let (planned, bought, evictions) = run(&name).await;
        let excess = (bought / planned - 1.0) * 100.0;
        println!("{name}: planned {planned:.3}, bought {bought:.3}, {excess:+.2}%; {evictions} evictions");
        over.extend((bought > planned * TOLERANCE || evictions > 0).then_some((name, planned, bought, evictions)));
    }
    assert_eq!(over, []);
}

/// A workload, and its plan from zero.
struct Workload {
    objects: Vec<Value>,
    boot: Boot,
    pods: usize,
    price: f64,
}

impl Workload {
    fn new(bed: &TestBed, name: &str) -> Self {
        let file = format!("tests/workloads/{name}.yaml");
        let driver = if name.ends_with("-dra") { Driver::NvidiaDra } else { Driver::NvidiaPlugin };
        let plan = bed.tenon(&["plan", "-f", &project_path(&file).to_string_lossy(), "-o", "json"]).success();
        let plan: Value = serde_json::from_str(&plan).unwrap();
        Self {
            objects: documents(&project_file(&file)),
            boot: Boot { built_in_drivers: vec![driver], ..Boot::default() },
            pods: plan.items("/nodes").iter().map(|node| node.items("/pods").len()).sum(),
            price: plan["pricePerHour"].as_f64().unwrap(),
        }
    }

    async fn all(&self, bed: &TestBed, test: fn(&Value) -> bool) -> bool {
        let is_replica = |pod: &&Value| pod.text("/metadata/ownerReferences/0/kind") == "ReplicaSet";
        bed.list("pods").await.iter().filter(is_replica).filter(|pod| test(pod)).count() == self.pods
    }

    /// Applies it so that, as in the plan, all pods are pending at the start, and waits until all are bound.
    async fn start(&self, bed: &TestBed, objects: &[Value]) {
        bed.controller.kill();
        bed.apply_all(objects).await;
        let is_turned_down = |pod: &Value| pod.condition("PodScheduled").text("/reason") == "Unschedulable";
        eventually("every pod is pending", async || self.all(bed, is_turned_down).await).await;
        bed.controller.restart().await;
        eventually_within(Duration::from_mins(10), "every pod is bound", async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.all(bed, |pod| pod.node_name().is_some()).await
        })
        .await;
    }
}

/// The plan's price per hour, that of everything launched until the last pod was bound, and the evictions by the end.
async fn run(name: &str) -> (f64, f64, usize) {
    // On a busy machine, seventy simulated nodes can take longer to come up than the default hold allows for.
    let bed = bare_setup().env("NODE_HOLD_DURATION", &setting("WORKLOADS_HOLD", "3m")).start().await;
    let workload = Workload::new(&bed, name);
    let seed = setting("WORKLOADS_SEED", "7").parse().unwrap();
    bed.nodes.boot_in_random_order(seed, Duration::from_secs(6), workload.boot.clone());
    workload.start(&bed, &workload.objects).await;
    let bought = bed.aws.launches().iter().map(|instance| instance.price).sum();
    tokio::time::sleep(Duration::from_secs(setting("WORKLOADS_REST", "0").parse().unwrap())).await;
    (workload.price, bought, evictions(&bed))
}

fn evictions(bed: &TestBed) -> usize {
    bed.audit().iter().filter(|call| call.uri.contains("/eviction")).count()
}

#[tokio::test]
#[ignore = "takes minutes on a fleet that is large enough for a budget to matter; the simulator has a small one"]
async fn a_fleet_of_large_nodes_comes_to_rest_within_its_budget_near_a_fresh_plan() {
    for name in chosen("services") {
        let bed = bare_setup().env("CONSOLIDATION_SETTLE_TIME", "2s").start().await;
        let workload = Workload::new(&bed, &name);
        bed.nodes.boot(workload.boot.clone());
        let mut confined = workload.objects.clone();
        for pool in confined.iter_mut().filter(|object| object["kind"] == "NodePool") {
            let large = json!({"key": "karpenter.k8s.aws/instance-cpu", "operator": "Gt", "values": ["95"]});
            pool["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap().push(large);
            let families = &mut pool["spec"]["template"]["spec"]["requirements"][0]["values"];
            families.as_array_mut().unwrap().retain(|family| !family.text("").starts_with(['c', 'r']));
            pool["spec"]["disruption"] = json!({"consolidateAfter": "Never"});
        }
        workload.start(&bed, &confined).await;
        let price = || bed.aws.instances().iter().map(|instance| instance.price).sum::<f64>();
        let before = price();
        assert!(bed.aws.instances().len() > 1, "one node cannot exceed a budget");

        bed.apply_all(&workload.objects).await;
        let mut last_change = (Instant::now(), before);
        eventually_within(Duration::from_mins(15), "the fleet is at rest", async || {
            tokio::time::sleep(Duration::from_millis(500)).await;
            assert_within_budget(&bed.list("nodeclaims").await);
            if price() != last_change.1 {
                last_change = (Instant::now(), price());
            }
            last_change.0.elapsed() > AT_REST && workload.all(&bed, |pod| pod.node_name().is_some()).await
        })
        .await;
        let (over, each) = ((price() / workload.price - 1.0) * 100.0, evictions(&bed) as f64 / workload.pods as f64);
        println!("{name}: from {before:.2} to {:.2}, {over:+.1}% over a plan; {each:.2} evictions a pod", price());
        assert!(price() <= before && over <= 5.0, "{name} rests {over:.1}% over a plan");
    }
}

/// The default budget is a tenth of a pool's nodes, rounded up.
fn assert_within_budget(claims: &[Value]) {
    for pool in ["cpu", "gpu"] {
        let own = || claims.iter().filter(|claim| claim.label("karpenter.sh/nodepool") == pool);
        let down = own().filter(|claim| claim.is("DisruptionReason") && !claim.is("InstanceTerminating")).count();
        assert!(down <= own().count().div_ceil(10), "{down} of {} nodes are being disrupted", own().count());
    }
}
