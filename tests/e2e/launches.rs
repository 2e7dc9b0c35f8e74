//! One instance for each NodeClaim, whatever EC2 or the controller does in between, and nothing left behind.

use std::{collections::BTreeSet, time::Duration};

use tenon_testbed::{Boot, Fault, Object, TestBed, Value, eventually, stays};

use crate::manifests::{cpu_pod, deployment, gpu_pod, in_pool, node_claim, pool};
use crate::setup;

/// Waits until there are `count` NodeClaims, all initialized, and checks that they own every instance ever launched.
async fn all_paired(bed: &TestBed, count: usize) {
    let claims = eventually("every NodeClaim is initialized", async || {
        Some(bed.list("nodeclaims").await).filter(|all| all.len() == count && all.iter().all(|it| it.is("Initialized")))
    })
    .await;
    let owned: BTreeSet<_> = claims.iter().map(|claim| claim.text("/status/providerID").to_owned()).collect();
    assert_eq!(owned, bed.aws.launches().iter().map(|instance| instance.provider_id()).collect());
    assert_eq!(owned.len(), count);
    assert!(claims.iter().all(|claim| claim.annotation("tenon.sh/launch").is_empty()));
}

fn claims(prefix: &str, count: usize) -> Vec<Value> {
    (0..count).map(|index| node_claim(&format!("{prefix}-{index}"), "m6i.large")).collect()
}

#[tokio::test]
async fn a_crash_or_a_lost_reply_in_mid_launch_doubles_nothing() {
    let bed = setup().env("SWEEP_INTERVAL", "1s").env("INSTANCE_VISIBILITY_DELAY", "0s").start().await;
    bed.wait("ec2nodeclass", "default", |class| class.is("Ready")).await;

    // EC2 has launched, and its answer never comes. The sweep runs all the while.
    bed.controller.kill();
    bed.apply_all(&claims("stalled", 3)).await;
    bed.aws.fail("CreateFleet", Fault::Stall, 1);
    bed.controller.restart().await;
    bed.aws.wait_instances(3).await;
    stays("an unresolved launch is not swept", 3, async || bed.aws.instances().len() == 3).await;
    bed.controller.restart().await;
    all_paired(&bed, 3).await;
    assert_eq!(bed.aws.calls("CreateFleet").len(), 1, "equal claims share a fleet, and its tag finds it again");

    // The same, but EC2 denies knowing the instance, so only the client token can save the day.
    bed.controller.restart_with(&[("INSTANCE_VISIBILITY_DELAY", "1m")]).await;
    bed.aws.account().visibility_lag = Duration::from_secs(8);
    bed.aws.fail("CreateFleet", Fault::Stall, 1);
    bed.apply_all(&claims("unseen", 1)).await;
    bed.aws.wait_instances(4).await;
    bed.controller.restart().await;
    all_paired(&bed, 4).await;

    // More failures in a row than the SDK retries by itself.
    bed.aws.fail("CreateFleet", Fault::LostReply, 4);
    bed.aws.fail("CreateFleet", Fault::Throttle, 2);
    bed.apply_all(&claims("lost", 1)).await;
    all_paired(&bed, 5).await;

    // A NodeClaim that is deleted while its launch is unresolved takes its instance with it.
    bed.aws.fail("CreateFleet", Fault::Stall, 1);
    bed.apply_all(&claims("unwanted", 1)).await;
    bed.aws.wait_instances(6).await;
    bed.controller.kill();
    bed.delete("nodeclaim", "unwanted-0").await;
    bed.controller.restart().await;
    bed.wait_gone("nodeclaim", "unwanted-0").await;
    assert_eq!((bed.aws.instances().len(), bed.aws.launches().len()), (5, 6));
}

#[tokio::test]
async fn a_shortage_moves_on_to_the_next_offering_and_a_quota_is_named() {
    let bed = setup().start().await;
    bed.wait("ec2nodeclass", "default", |class| class.is("Ready")).await;
    bed.controller.kill();
    bed.aws.set_stock("m6i.large", "*", 2);
    bed.apply_all(&claims("short", 3)).await;
    bed.controller.restart().await;

    // A fleet that is partly filled serves two, and the third has nothing else to try.
    let refused = bed.wait_any("event", |event| event.text("/reason") == "InsufficientCapacityError").await;
    assert!(refused.text("/message").contains("EC2 has no on-demand m6i.large in us-east-1"), "{refused}");
    all_paired(&bed, 2).await;

    // The pods of a NodeClaim that cannot be had are planned again, on what costs more.
    bed.aws.sell_out("c6i.large", "*");
    bed.apply_all(&[pool("compute", &["c6i"]), deployment(&in_pool(cpu_pod("web"), "compute"), 1)]).await;
    bed.wait_all_bound("app=web", 1).await;
    assert_eq!(bed.aws.launched_types()[2..], ["c6i.xlarge"]);

    bed.aws.set_quota("G", "on-demand", 0);
    let fleets = bed.aws.calls("CreateFleet").len();
    bed.apply_all(&[pool("gpu", &["g4dn", "g5", "g6"]), in_pool(gpu_pod("job", 1), "gpu")]).await;
    let event = bed.wait_event("job", "G and VT").await;
    assert!(event.contains("raise it in Service Quotas"), "{event}");
    assert_eq!(bed.aws.calls("CreateFleet").len(), fleets + 1, "one refusal speaks for the whole group");
    assert!(bed.get("nodepool", "gpu").await.is("LaunchesAllowed"), "a shortage is not the pool's fault");
}

#[tokio::test]
async fn the_sweep_ends_what_is_ours_and_unowned_and_nothing_else() {
    let bed = setup().env("SWEEP_INTERVAL", "1s").env("INSTANCE_VISIBILITY_DELAY", "2s").start().await;
    bed.apply_all(&claims("kept", 1)).await;
    all_paired(&bed, 1).await;
    bed.nodes.boot(Boot { never_joins: true, ..Boot::default() });
    bed.apply_all(&claims("lost", 1)).await;
    bed.wait("nodeclaim", "lost-0", |claim| claim.is("Launched")).await;
    let [kept, lost] = <[_; 2]>::try_from(bed.aws.instances()).unwrap();
    let copy = |change: fn(&mut std::collections::BTreeMap<String, String>)| {
        let mut tags = kept.tags.clone();
        tags.retain(|key, _| !key.starts_with("tenon.sh/") && key != "karpenter.sh/nodeclaim");
        change(&mut tags);
        bed.aws.launch_copy(&kept, tags)
    };
    let alive = || bed.aws.instances().into_iter().map(|instance| instance.id).collect::<BTreeSet<_>>();

    bed.aws.fail("DescribeInstances", Fault::Error("InternalError"), usize::MAX);
    let orphan = copy(|_| ());
    let untagged = copy(|tags| tags.clear());
    let other_cluster = copy(|tags| drop(tags.insert("eks:eks-cluster-name".into(), "other".into())));
    stays("nothing is swept on a failed listing", 5, async || {
        alive().contains(&orphan) && bed.list("nodeclaims").await.iter().filter(|it| !it.is_deleting()).count() == 2
    })
    .await;
    bed.aws.stop_failing();

    bed.aws.terminate(&lost.id);
    let event = bed.wait_any("event", |event| event.text("/reason") == "InstanceEnded").await;
    assert!(event.text("/message").contains(&lost.id), "{event}");
    bed.wait_count("nodeclaims", 1).await;
    bed.aws.wait_instances(3).await;
    assert_eq!(alive(), [kept.id.clone(), untagged, other_cluster].into());

    let plant = |name: &str, cluster: &str| {
        let mut account = bed.aws.account();
        let mut template = account.launch_templates[0].clone();
        (template.id, template.name) = (format!("lt-{name}"), format!("{}-{name}", template.name));
        template.created_at -= Duration::from_hours(1);
        template.tags.insert("eks:eks-cluster-name".into(), cluster.into());
        account.launch_templates.push(template);
    };
    plant("foreign", "other");
    plant("unused", "demo");
    let has = |id: &str| bed.aws.account().launch_templates.iter().any(|template| template.id == id);
    eventually("the unused launch template is deleted", async || !has("lt-unused")).await;
    assert!(has("lt-foreign"));
}
