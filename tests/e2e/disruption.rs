//! Nodes are given back or renewed, and no work is lost on the way.

use std::time::Duration;

use tenon_testbed::{Boot, Driver, Object, Setup, TestBed, Value, eventually, json, stays};

use crate::manifests::{annotated, claim_pod, cpu_pod, deployment, in_pool, pool};
use crate::setup;

const TAINT: &str = "karpenter.sh/disrupted";

fn quick() -> Setup {
    setup().driver(Driver::NvidiaDra).env("CONSOLIDATION_SETTLE_TIME", "1s").env("SUBNET_REFRESH_INTERVAL", "2s")
}

fn pool_of(name: &str, types: &[&str]) -> Value {
    let mut pool = pool(name, &[]);
    pool["spec"]["template"]["spec"]["requirements"][0] =
        json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": types});
    pool
}

/// Lets a pool use other types too, and consolidate.
async fn set_free(bed: &TestBed, name: &str, types: &[&str]) {
    let mut pool = pool_of(name, types);
    pool["spec"]["disruption"] = json!({"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]});
    bed.apply_object(&pool).await;
}

fn gpu_service(pool: &str, replicas: usize) -> Value {
    deployment(&in_pool(claim_pod(pool, "one-gpu"), pool), replicas)
}

/// The types of a pool's live instances.
fn fleet(bed: &TestBed, pool: &str) -> Vec<String> {
    bed.aws.instances().into_iter().filter(|it| it.pool() == pool).map(|it| it.instance_type).collect()
}

fn launches(bed: &TestBed, pool: &str) -> usize {
    bed.aws.launches().iter().filter(|it| it.pool() == pool).count()
}

async fn claims(bed: &TestBed, pool: &str) -> Vec<Value> {
    bed.select("nodeclaims", &format!("karpenter.sh/nodepool={pool}")).await
}

async fn one_big_node_splits_and_then_the_pool_goes_to_zero(bed: &TestBed) {
    bed.apply_all(&[pool_of("split", &["g5.12xlarge"]), gpu_service("split", 2)]).await;
    let pods = bed.wait_all_bound("app=split", 2).await;
    set_free(bed, "split", &["g5.12xlarge", "g5.xlarge"]).await;
    eventually("two small nodes take the place of the big one", async || {
        let is_evicted = bed.find("pod", pods[0].name()).await.is_none_or(|pod| pod.is_deleting());
        let claims = claims(bed, "split").await;
        let ready = claims.iter().filter(|it| it.is("Initialized") && !it.annotation("tenon.sh/replaces").is_empty());
        assert!(!is_evicted || ready.count() == 2, "a pod was evicted before its replacement was ready");
        fleet(bed, "split") == ["g5.xlarge"; 2]
    })
    .await;
    bed.wait_all_bound("app=split", 2).await;

    bed.patch("deployment", "split", json!({"spec": {"replicas": 0}})).await;
    eventually("the pool is back to zero", async || claims(bed, "split").await.is_empty()).await;
    assert_eq!((fleet(bed, "split").len(), launches(bed, "split")), (0, 3));
}

async fn a_budget_holds_cpu_pods_on_a_gpu_node_until_it_is_lifted(bed: &TestBed) {
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "held"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "held"}}},
    });
    bed.apply_all(&[pool_of("held", &["g5.xlarge"]), deployment(&in_pool(cpu_pod("held"), "held"), 1), budget]).await;
    let pod = bed.wait_all_bound("app=held", 1).await.remove(0);
    set_free(bed, "held", &["g5.xlarge", "m6i.large"]).await;
    bed.wait_event(pod.node_name().unwrap(), "PodDisruptionBudget held, which allows no eviction").await;
    stays("nothing is bought for a pod that cannot leave", 3, async || launches(bed, "held") == 1).await;
    bed.delete("poddisruptionbudget", "held").await;
    eventually("the pod has left the GPU", async || fleet(bed, "held") == ["m6i.large"]).await;
}

async fn a_job_that_binds_in_mid_move_survives(bed: &TestBed) {
    bed.apply_all(&[pool_of("race", &["g4dn.12xlarge"]), gpu_service("race", 1)]).await;
    let pod = bed.wait_all_bound("app=race", 1).await.remove(0);
    let node = pod.node_name().unwrap();
    set_free(bed, "race", &["g4dn.12xlarge", "g4dn.xlarge"]).await;
    let replacement = async || bed.aws.instances().into_iter().find(|it| it.instance_type == "g4dn.xlarge");
    let replacement = eventually("the replacement is launched", replacement).await;

    let mut job = claim_pod("training", "one-gpu");
    job["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    // It stands for one that was bound just before the node was closed, so neither the taint nor a cordon stops it.
    job["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let job = bed.apply_object(&job).await;
    bed.wait_bound("training").await;
    bed.nodes.change(&replacement.id, |boot| boot.never_joins = false);

    bed.wait_event(node, "DisruptionCancelled: the node stays, as pod default/training has arrived").await;
    eventually("the replacement is given back", async || fleet(bed, "race") == ["g4dn.12xlarge"]).await;
    assert!(!bed.get("node", node).await.has_taint(TAINT));
    for before in [pod, job] {
        assert!(!bed.get("pod", before.name()).await.is_deleting());
    }
}

#[tokio::test]
async fn consolidation_saves_money_and_spares_protected_pods() {
    let bed = quick().start().await;
    bed.nodes.boot_with(|it| Boot { never_joins: it.instance_type == "g4dn.xlarge", ..Boot::default() });
    tokio::join!(
        one_big_node_splits_and_then_the_pool_goes_to_zero(&bed),
        a_budget_holds_cpu_pods_on_a_gpu_node_until_it_is_lifted(&bed),
        a_job_that_binds_in_mid_move_survives(&bed),
    );
    let splits = [("decision", "replace"), ("reason", "underutilized")];
    assert_eq!(bed.controller.metric("karpenter_voluntary_disruption_decisions_total", &splits).await, Some(3.0));
}

#[tokio::test]
async fn spot_replaces_spot_only_with_enough_types_to_choose_from() {
    let setup = quick().env("FEATURE_GATES", "SpotToSpotConsolidation=true").env("SPOT_TO_SPOT_MIN_TYPES", "2");
    let bed = setup.start().await;
    let spot_pool = |types: &[&str]| {
        let mut pool = pool_of("spot", types);
        pool["spec"]["template"]["spec"]["requirements"][1]["values"] = json!(["spot"]);
        pool["spec"]["disruption"] = json!({"consolidateAfter": "0s"});
        pool
    };
    bed.apply_all(&[spot_pool(&["g5.12xlarge"]), gpu_service("spot", 1)]).await;
    let pod = bed.wait_all_bound("app=spot", 1).await.remove(0);
    let node = format!("node/{}", pod.node_name().unwrap());

    bed.apply_object(&spot_pool(&["g5.12xlarge", "g5.xlarge"])).await;
    let is_explained = async || bed.tenon(&["explain", &node]).success().contains("from 1 types where 2 are required");
    eventually("one cheaper type is said to be too few", is_explained).await;
    stays("the node stays", 3, async || launches(&bed, "spot") == 1).await;

    bed.apply_object(&spot_pool(&["g5.12xlarge", "g5.xlarge", "g5.2xlarge"])).await;
    eventually("a small node has taken its place", async || fleet(&bed, "spot") == ["g5.xlarge"]).await;
    assert_eq!(bed.aws.instances()[0].market, "spot");
}

/// Each pair of pods fills a node in one resource. Two mixed pairs fill two smaller nodes in both.
async fn two_lopsided_nodes_with_a_budget_of_one() -> TestBed {
    let bed = quick().start().await;

    let service = |name: &str, cpu: &str, memory: &str, replicas| {
        let mut pod = cpu_pod(name);
        pod["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": cpu, "memory": memory});
        deployment(&pod, replicas)
    };
    bed.apply_all(&[pool_of("mix", &["c6i.4xlarge"]), service("busy", "7", "2Gi", 2)]).await;
    bed.wait_all_bound("app=busy", 2).await;
    bed.apply_all(&[pool_of("mix", &["c6i.4xlarge", "r6i.2xlarge"]), service("big", "700m", "24Gi", 2)]).await;
    bed.wait_all_bound("app=big", 2).await;
    assert_eq!(fleet(&bed, "mix"), ["c6i.4xlarge", "r6i.2xlarge"]);

    let mut pool = pool_of("mix", &["c6i.4xlarge", "r6i.2xlarge", "m6i.2xlarge"]);
    pool["spec"]["disruption"] = json!({"consolidateAfter": "0s", "budgets": [{"nodes": "1"}]});
    bed.apply_object(&pool).await;
    bed
}

async fn wait_until_mixed(bed: &TestBed) {
    eventually("two mixed nodes take the place of the two lopsided ones", async || {
        let claims = claims(bed, "mix").await;
        let leaving = claims.iter().filter(|it| it.is("DisruptionReason") && !it.is("InstanceTerminating"));
        assert!(leaving.count() <= 1, "the budget is 1");
        fleet(bed, "mix") == ["m6i.2xlarge"; 2]
    })
    .await;
    tokio::join!(bed.wait_all_bound("app=busy", 2), bed.wait_all_bound("app=big", 2));
    let is_open = |node: &Value| node["spec"]["unschedulable"] != true;
    eventually("no node stays cordoned", async || bed.list("nodes").await.iter().all(is_open)).await;
}

#[tokio::test]
async fn nodes_that_get_cheaper_only_together_go_one_at_a_time_and_each_pod_finds_its_place() {
    let bed = two_lopsided_nodes_with_a_budget_of_one().await;
    wait_until_mixed(&bed).await;
    assert_eq!(launches(&bed, "mix"), 4);
}

#[tokio::test]
async fn a_move_in_stages_is_finished_after_a_crash_between_them() {
    let bed = two_lopsided_nodes_with_a_budget_of_one().await;
    bed.wait_any("nodeclaim", |claim| claim.is("InstanceTerminating")).await;
    bed.controller.restart().await;
    wait_until_mixed(&bed).await;
    assert_eq!(launches(&bed, "mix"), 4);
}

#[tokio::test]
async fn evicted_pods_go_to_the_replacements_that_were_bought_for_them() {
    let bed = quick().start().await;
    let mut large = claim_pod("large", "one-gpu");
    large["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("6");
    // The scheduler prefers the emptiest node, so a small pod that is evicted beside the large one takes its node.
    let services = [gpu_service("fit", 3), deployment(&large, 1)];
    bed.controller.kill();
    bed.apply_all(&[&[pool_of("fit", &["g5.12xlarge"])], &services[..]].concat()).await;
    bed.controller.restart().await;
    tokio::join!(bed.wait_all_bound("app=fit", 3), bed.wait_all_bound("app=large", 1));

    set_free(&bed, "fit", &["g5.12xlarge", "g5.xlarge", "g5.2xlarge"]).await;
    eventually("the big node has gone", async || !fleet(&bed, "fit").contains(&"g5.12xlarge".to_owned())).await;
    tokio::join!(bed.wait_all_bound("app=fit", 3), bed.wait_all_bound("app=large", 1));
    assert_eq!(launches(&bed, "fit"), 5);
    let evictions =
        bed.audit().iter().filter(|call| call.uri.contains("/eviction") && call.uri.contains("/default/")).count();
    assert_eq!(evictions, 4);
}

#[tokio::test]
async fn a_new_image_rolls_out_within_budget_across_a_crash_and_waits_for_a_job() {
    let bed = quick().env("AMI_REFRESH_INTERVAL", "2s").start().await;
    let mut pool = pool_of("web", &["g4dn.xlarge"]);
    pool["spec"]["disruption"]["budgets"] = json!([{"nodes": "1"}]);
    bed.apply_all(&[pool, gpu_service("web", 2), claim_pod("job", "one-gpu")]).await;
    bed.wait_all_bound("app=web", 2).await;
    let jobs_node = bed.wait_bound("job").await;
    let old_image = bed.aws.instances()[0].image_id.clone();
    let outdated = || bed.aws.instances().iter().filter(|it| it.image_id == old_image).count();

    bed.nodes.boot(Boot { join_after: Duration::from_secs(2), ..Boot::default() });
    bed.aws.account().images.release += 1;
    bed.wait_any("nodeclaim", |claim| claim.is("Launched") && !claim.annotation("tenon.sh/replaces").is_empty()).await;
    bed.controller.restart().await;
    eventually("only the job's node is left on the old image", async || {
        let leaving = claims(&bed, "web")
            .await
            .into_iter()
            .filter(|it| it.is("DisruptionReason") && !it.is("InstanceTerminating"));
        assert!(leaving.count() <= 1, "the budget is 1");
        outdated() == 1
    })
    .await;
    bed.wait_all_bound("app=web", 2).await;
    bed.wait_event(jobs_node.name(), "Drifted: AMIDrift").await;
    bed.wait_event(jobs_node.name(), "pod default/job runs on a GPU").await;
    // The cordon uses the budget, so it comes once the last of the others has gone.
    bed.wait("node", jobs_node.name(), |node| node["spec"]["unschedulable"] == true).await;
    assert_eq!(bed.get("pod", "job").await.node_name(), Some(jobs_node.name()));

    bed.delete("pod", "job").await;
    eventually("the rollout is complete", async || outdated() == 0).await;
    assert_eq!(launches(&bed, "web"), 5, "one replacement for each node with pods, crash or not");
}

async fn a_failing_rollout_stops_and_undoing_the_change_ends_the_drift(bed: &TestBed) {
    let mut pool = annotated(pool_of("bad", &["g4dn.xlarge"]), "tenon.sh/registration-timeout", "60s");
    bed.apply_all(&[pool.clone(), gpu_service("bad", 1)]).await;
    let pod = bed.wait_all_bound("app=bad", 1).await.remove(0);
    let old = claims(bed, "bad").await.remove(0);
    pool["metadata"]["annotations"]["tenon.sh/registration-timeout"] = json!("2s");
    pool["spec"]["template"]["metadata"] = json!({"labels": {"broken": "true"}});
    bed.apply_object(&pool).await;

    bed.wait_event("bad", "RolloutStopped").await;
    bed.wait_event(old.name(), "DisruptionCancelled: the node stays, as its replacement").await;
    assert_eq!(launches(bed, "bad"), 3, "the node, and two rounds of one replacement");
    assert!(!bed.get("node", pod.node_name().unwrap()).await.has_taint(TAINT));
    bed.patch("nodepool", "bad", json!({"spec": {"template": {"metadata": null}}})).await;
    bed.wait("nodeclaim", old.name(), |claim| !claim.is("Drifted") && !claim.is_deleting()).await;
    assert!(!bed.get("pod", pod.name()).await.is_deleting());
}

async fn an_expired_node_waits_for_its_job_and_then_for_its_replacement(bed: &TestBed) {
    let mut pool = pool_of("old", &["g5.12xlarge"]);
    pool["spec"]["template"]["spec"]["expireAfter"] = json!("20s");
    pool["spec"]["disruption"]["budgets"] = json!([{"nodes": "0"}]);
    bed.apply_all(&[pool, gpu_service("old", 1), in_pool(claim_pod("long", "one-gpu"), "old")]).await;
    let node = bed.wait_bound("long").await;
    bed.wait_all_bound("app=old", 1).await;
    bed.wait_event(node.name(), "expireAfter of 20s; it stays until the GPU pod default/long ends").await;
    bed.wait("node", node.name(), |node| node["spec"]["unschedulable"] == true).await;
    assert_eq!(launches(bed, "old"), 1);

    bed.delete("pod", "long").await;
    bed.wait_event(node.name(), "Expired").await;
    assert_eq!(claims(bed, "old").await.iter().filter(|it| it.is("Initialized") && !it.is_deleting()).count(), 1);
    bed.wait_gone("node", node.name()).await;
    bed.delete("nodepool", "old").await;
}

async fn a_taint_that_no_move_accounts_for_is_removed(bed: &TestBed) {
    bed.apply_all(&[pool_of("left", &["m6i.large"]), in_pool(cpu_pod("left"), "left")]).await;
    let node = bed.wait_bound("left").await;
    bed.patch("node", node.name(), json!({"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}})).await;
    bed.wait("node", node.name(), |node| !node.has_taint(TAINT)).await;
}

#[tokio::test]
async fn renewal_never_costs_a_running_pod() {
    let bed = quick().start().await;
    bed.nodes.boot_with(|it| Boot { never_joins: it.user_data.contains("broken=true"), ..Boot::default() });
    tokio::join!(
        a_failing_rollout_stops_and_undoing_the_change_ends_the_drift(&bed),
        an_expired_node_waits_for_its_job_and_then_for_its_replacement(&bed),
        a_taint_that_no_move_accounts_for_is_removed(&bed),
    );
}

#[tokio::test]
async fn a_full_reservation_takes_a_new_image_by_terminating_first() {
    let bed = quick().env("AMI_REFRESH_INTERVAL", "2s").start().await;
    let reservation = bed.aws.add_reservation("g5.xlarge", "us-east-1a", 1);
    bed.patch("ec2nodeclass", "default", json!({"spec": {"capacityReservationSelectorTerms": [{"id": reservation}]}}))
        .await;
    let mut pool = pool_of("full", &["g5.xlarge"]);
    pool["spec"]["template"]["spec"]["requirements"][1]["values"] = json!(["reserved"]);
    bed.apply_all(&[pool, gpu_service("full", 1)]).await;
    bed.wait_all_bound("app=full", 1).await;
    let old = bed.aws.instances().remove(0);

    bed.aws.account().images.release += 1;
    let renewed = async || bed.aws.instances().into_iter().find(|it| it.image_id != old.image_id);
    let new = eventually("the slot holds a new instance", renewed).await;
    bed.wait_any("pod", |pod| pod.label("app") == "full" && pod.node_name() == Some(&new.node_name())).await;
    assert_eq!((new.reservation_id, launches(&bed, "full")), (Some(reservation), 2));
}
