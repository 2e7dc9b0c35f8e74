//! The simulator is a model, and may be wrong. Each scenario here runs in it and on the real control plane, and both
//! must end the same way.

use std::time::Duration;

use tenon_sim::manifests::*;
use tenon_sim::{Sim, minutes, seconds};
use tenon_testbed::{Driver, Object, Value, eventually, json};

use crate::setup;

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub(crate) const SETTLE_TIME: Duration = seconds(2);

#[derive(Clone)]
enum Step {
    Apply(Vec<Value>),
    Patch(&'static str, &'static str, Value),
    Delete(&'static str, &'static str),
    SellOut(&'static str, &'static str),
    /// Waits until an app has this many pods, all ready, there are this many nodes and no other instance, and
    /// this many have been launched.
    Settle {
        app: &'static str,
        pods: usize,
        nodes: usize,
        launches: usize,
    },
}

use Step::*;

#[derive(Debug, PartialEq)]
struct Outcome {
    /// Sorted.
    launched: Vec<String>,
    /// For each node, sorted: its type, and the apps of its pods.
    nodes: Vec<(String, Vec<String>)>,
    evictions: usize,
}

impl Outcome {
    fn new(mut launched: Vec<String>, nodes: &[Value], pods: &[Value], evictions: usize) -> Self {
        let describe = |node: &Value| {
            let own =
                pods.iter().filter(|pod| pod.node_name() == Some(node.name()) && pod.key().starts_with("default/"));
            let mut apps: Vec<_> = own.map(|pod| pod.label("app").to_owned()).collect();
            apps.sort();
            (node.label(INSTANCE_TYPE).to_owned(), apps)
        };
        let mut nodes: Vec<_> = nodes.iter().map(describe).collect();
        launched.sort();
        nodes.sort();
        Self { launched, nodes, evictions }
    }
}

fn all_ready(pods: &[Value], app: &str, count: usize) -> bool {
    let own = || pods.iter().filter(|pod| pod.label("app") == app);
    own().count() == count && own().all(|pod| pod.is("Ready") && !pod.is_deleting())
}

fn simulated(steps: &[Step]) -> Outcome {
    let sim = Sim::with(|setup| setup.settings.policy.consolidation_settle_time = SETTLE_TIME);
    let list = |kind| sim.list(kind).iter().map(|object| Value::clone(object)).collect::<Vec<_>>();
    for step in steps.iter().cloned() {
        match step {
            Apply(objects) => sim.apply_all(&objects),
            Patch(kind, name, patch) => sim.patch(kind, name, patch),
            Delete(kind, name) => sim.delete(kind, name),
            SellOut(types, zone) => sim.sell_out(types, zone),
            Settle { app, pods, nodes, launches } => {
                let counts = || (sim.list("Node").len(), sim.machines().len(), sim.launches().len());
                sim.wait(app, minutes(60), || {
                    counts() == (nodes, nodes, launches) && all_ready(&list("Pod"), app, pods)
                });
            }
        }
    }
    let launched = sim.launches().into_iter().map(|machine| machine.instance.instance_type).collect();
    Outcome::new(launched, &list("Node"), &list("Pod"), sim.removals().len())
}

async fn real(steps: &[Step]) -> Outcome {
    let settle_time = format!("{}s", SETTLE_TIME.as_secs());
    let bed = setup().driver(Driver::NvidiaPlugin).env("CONSOLIDATION_SETTLE_TIME", &settle_time).start().await;
    for step in steps.iter().cloned() {
        match step {
            Apply(objects) => bed.apply_all(&objects).await,
            Patch(kind, name, patch) => drop(bed.patch(&kind.to_lowercase(), name, patch).await),
            Delete(kind, name) => bed.delete(&kind.to_lowercase(), name).await,
            SellOut(types, zone) => bed.aws.sell_out(types, zone),
            Settle { app, pods, nodes, launches } => {
                eventually(&format!("{app} settles"), async || {
                    (bed.list("nodes").await.len(), bed.aws.instances().len(), bed.aws.launches().len())
                        == (nodes, nodes, launches)
                        && all_ready(&bed.list("pods").await, app, pods)
                })
                .await;
            }
        }
    }
    let granted = bed.audit().into_iter().filter(|call| call.code < 300 && call.uri.contains("/default/pods/"));
    let evicted: std::collections::BTreeSet<_> =
        granted.map(|call| call.uri).filter(|uri| uri.ends_with("/eviction")).collect();
    Outcome::new(bed.aws.launched_types(), &bed.list("nodes").await, &bed.list("pods").await, evicted.len())
}

/// The simulator has a runtime of its own, so it needs a thread of its own.
async fn compare(steps: &[Step]) -> Outcome {
    let expected = std::thread::scope(|scope| scope.spawn(|| simulated(steps)).join()).unwrap();
    assert_eq!(real(steps).await, expected);
    expected
}

pub(crate) fn disruption(after: &str) -> Value {
    json!({"spec": {"disruption": {"consolidateAfter": after, "budgets": [{"nodes": "100%"}]}}})
}

#[tokio::test]
async fn a_shortage_is_met_with_another_type_and_empty_nodes_go() {
    let outcome = compare(&[
        SellOut("g4dn.*", "*"),
        Apply(vec![merged(pool("gpu", &["g4dn", "g6"]), disruption("0s")), deployment(&gpu_pod("serve", 1), 2)]),
        Settle { app: "serve", pods: 2, nodes: 2, launches: 2 },
        Delete("Deployment", "serve"),
        Settle { app: "serve", pods: 0, nodes: 0, launches: 2 },
    ])
    .await;
    assert_eq!(outcome.launched, ["g6.xlarge"; 2]);
}

#[tokio::test]
async fn drifted_nodes_are_replaced_under_a_disruption_budget_and_a_job_stays() {
    let drift = json!({"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}});
    let outcome = compare(&[
        Apply(vec![merged(pool("gpu", &["g4dn.xlarge"]), disruption("Never")), gpu_pod("job", 1)]),
        Settle { app: "job", pods: 1, nodes: 1, launches: 1 },
        Apply(vec![deployment(&gpu_pod("serve", 1), 2), pod_budget("serve", 1)]),
        Settle { app: "serve", pods: 2, nodes: 3, launches: 3 },
        Patch("NodePool", "gpu", drift),
        Settle { app: "serve", pods: 2, nodes: 3, launches: 5 },
    ])
    .await;
    assert_eq!(outcome.evictions, 2);
}

#[tokio::test]
async fn the_scheduler_scores_nodes_alike() {
    let fixed = |name, machine| merged(pool(name, &[machine]), json!({"spec": {"replicas": 1}}));
    let sized = |name, cpu: &str, memory: &str| pod(name, json!({"cpu": cpu, "memory": memory}));
    let mut steps = vec![
        Apply(vec![fixed("compute", "c6i.4xlarge"), fixed("general", "m6i.2xlarge"), fixed("memory", "r6i.2xlarge")]),
        // A pod on each node shows that it is open.
        Apply(
            ["compute", "general", "memory"]
                .map(|pool| merged(in_pool(sized("first", "100m", "100Mi"), pool), json!({"metadata": {"name": pool}})))
                .into(),
        ),
        Settle { app: "first", pods: 3, nodes: 3, launches: 3 },
    ];
    for (app, cpu, memory) in
        [("a", "4", "2Gi"), ("b", "1", "20Gi"), ("c", "2", "8Gi"), ("d", "3", "3Gi"), ("e", "1", "12Gi")]
    {
        steps.extend([Apply(vec![sized(app, cpu, memory)]), Settle { app, pods: 1, nodes: 3, launches: 3 }]);
    }
    assert!(compare(&steps).await.nodes.iter().all(|(_, apps)| apps.len() > 1));
}
