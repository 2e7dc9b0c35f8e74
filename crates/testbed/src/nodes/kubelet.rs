//! The life of one node, from launch to termination.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::devices::{self, Offer};
use super::operator::Operator;
use super::registration::Host;
use super::{Boot, Driver, DriverHealth, GpuLayout, World, pods};
use crate::aws::{Instance, InstanceState};
use crate::{ApiError, Cluster, Object};

pub(super) const TICK: Duration = Duration::from_millis(50);
const REBOOT_TIME: Duration = Duration::from_secs(1);
const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";

/// Each step is tried again at the next tick if it fails, so the API server may come and go.
struct Kubelet {
    world: Arc<World>,
    host: Host,
    path: String,
    /// The registered Node's.
    uid: Option<Value>,
    /// The status of the `Ready` condition, as last written.
    ready: &'static str,
    reboots: usize,
    /// What was last reported for each pod, by uid. `None` once it was removed.
    pods: BTreeMap<String, Option<DriverHealth>>,
    driver_starts: BTreeMap<Driver, Instant>,
    operator: Operator,
    /// The drivers, the version of the [`Boot`] and the operator's layout for which devices were last published.
    published_for: (BTreeSet<Driver>, usize, Option<GpuLayout>),
    offer: Offer,
    generation: u64,
}

pub(super) async fn live(world: Arc<World>, instance: Instance) {
    let (launched, name) = (Instant::now(), instance.node_name());
    let host = match Host::boot(&world.aws.account(), &instance) {
        Ok(host) => host,
        Err(error) => return world.note(format!("{name} will never join: {error:#}")),
    };
    let mut kubelet = Kubelet {
        path: format!("/api/v1/nodes/{name}"),
        world: world.clone(),
        host,
        uid: None,
        ready: "",
        reboots: 0,
        pods: BTreeMap::new(),
        driver_starts: BTreeMap::new(),
        operator: Operator::default(),
        published_for: Default::default(),
        offer: Offer::default(),
        generation: 0,
    };
    loop {
        let ((state, reboots), (boot, version)) = world.observe(&instance);
        let joins = !boot.never_joins && launched.elapsed() >= boot.join_after;
        let result = match state {
            InstanceState::Running if kubelet.uid.is_some() && kubelet.reboots < reboots => kubelet.reboot().await,
            InstanceState::Running if kubelet.uid.is_some() => kubelet.sync(&boot, version).await,
            InstanceState::Running if joins => kubelet.register(&boot).await,
            InstanceState::Running | InstanceState::Pending => Ok(()),
            InstanceState::Stopped | InstanceState::ShuttingDown => kubelet.set_ready("Unknown").await,
            InstanceState::Terminated => match kubelet.clear_away().await {
                Ok(()) => return,
                failure => failure,
            },
        };
        // Losing a race with a deletion or another writer is normal.
        if let Some(error) = result.err().filter(|error| !matches!(error.code, 404 | 409)) {
            world.note(format!("{name}: {}", error.message));
            tokio::time::sleep(10 * TICK).await;
        }
        tokio::time::sleep(TICK).await;
    }
}

impl Kubelet {
    async fn register(&mut self, boot: &Boot) -> Result<(), ApiError> {
        let cluster = &self.world.cluster;
        if let Some(count) = boot.attach_limit {
            let instance = &self.host.instance;
            let driver = json!({"name": "ebs.csi.aws.com", "nodeID": instance.id, "allocatable": {"count": count}});
            let (metadata, spec) = (json!({"name": instance.node_name()}), json!({"drivers": [driver]}));
            let limits =
                json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": metadata, "spec": spec});
            create(cluster, "/apis/storage.k8s.io/v1/csinodes", &limits).await?;
        }
        let mut node = self.host.node(boot);
        node["status"]["conditions"] = json!([ready_condition("False")]);
        node["status"]["nodeInfo"]["bootID"] = json!("boot-0");
        let stored = match cluster.post("/api/v1/nodes", &node).await {
            Err(error) if error.code == 409 => cluster.read(&self.path).await?,
            created => created?,
        };
        (self.uid, self.ready) = (Some(stored["metadata"]["uid"].clone()), "False");
        Ok(())
    }

    async fn sync(&mut self, boot: &Boot, version: usize) -> Result<(), ApiError> {
        self.set_ready(if boot.not_ready { "False" } else { "True" }).await?;
        let pods = self.world.pods.on(&self.host.instance.node_name());
        for pod in &pods {
            self.sync_pod(pod, boot).await?;
        }
        let wanted = (self.working_drivers(boot, &pods), version, self.operator.layout().cloned());
        if wanted != self.published_for {
            let boot = Boot { gpu_layout: wanted.2.clone().unwrap_or_else(|| boot.gpu_layout.clone()), ..boot.clone() };
            self.publish(devices::offer(&self.host, &boot, &wanted.0)).await?;
            self.published_for = wanted;
        }
        self.operator.sync(&self.world.cluster, &self.host, &pods, boot).await
    }

    /// The next tick makes the node Ready again.
    async fn reboot(&mut self) -> Result<(), ApiError> {
        self.set_ready("Unknown").await?;
        tokio::time::sleep(REBOOT_TIME).await;
        self.patch_status(json!({"nodeInfo": {"bootID": format!("boot-{}", self.reboots + 1)}})).await?;
        self.reboots += 1;
        Ok(())
    }

    async fn set_ready(&mut self, status: &'static str) -> Result<(), ApiError> {
        if self.uid.is_some() && self.ready != status {
            self.patch_status(json!({"conditions": [ready_condition(status)]})).await?;
            self.ready = status;
        }
        Ok(())
    }

    /// A strategic merge, which keeps conditions that a test has added.
    async fn patch_status(&self, status: Value) -> Result<(), ApiError> {
        let (path, patch) = (format!("{}/status", self.path), json!({"status": status}));
        match self.world.cluster.send(Method::PATCH, &path, "application/strategic-merge-patch+json", &patch).await {
            // A running kubelet does not register again when its Node is deleted.
            Err(error) if error.code != 404 => Err(error),
            _ => Ok(()),
        }
    }

    async fn sync_pod(&mut self, pod: &Value, boot: &Boot) -> Result<(), ApiError> {
        let health = if Driver::of(pod).is_some() { boot.driver_health } else { DriverHealth::Healthy };
        let wanted = (!pods::has_stopped(pod)).then_some(health);
        let uid = pod.text("/metadata/uid");
        if self.pods.get(uid) != Some(&wanted) {
            match wanted {
                None => pods::remove(&self.world.cluster, pod).await?,
                Some(_) if pods::is_finished(pod) => {}
                Some(health) => pods::report(&self.world.cluster, pod, health).await?,
            }
            self.pods.insert(uid.to_owned(), wanted);
        }
        Ok(())
    }

    fn working_drivers(&mut self, boot: &Boot, pods: &[Arc<Value>]) -> BTreeSet<Driver> {
        let mut present: BTreeSet<_> = pods.iter().filter_map(|pod| Driver::of(pod)).collect();
        present.extend(&boot.built_in_drivers);
        present.extend(self.host.settings.plugin.as_ref().map(|_| Driver::NvidiaPlugin));
        present.retain(|driver| {
            let started = self.driver_starts.entry(*driver).or_insert_with(Instant::now);
            boot.driver_health == DriverHealth::Healthy && started.elapsed() >= boot.driver_delay
        });
        present
    }

    async fn publish(&mut self, offer: Offer) -> Result<(), ApiError> {
        if offer.resources != self.offer.resources {
            // The kubelet keeps the name of a resource whose plugin has gone, at zero.
            let zeroed = self.offer.resources.keys().map(|name| (*name, &0));
            let amounts = zeroed.chain(offer.resources.iter().map(|(name, amount)| (*name, amount)));
            let amounts: Value = amounts.map(|(name, amount)| (name, amount.to_string())).collect();
            self.patch_status(json!({"capacity": amounts, "allocatable": amounts})).await?;
        }
        if offer.slices != self.offer.slices {
            self.publish_slices(&offer.slices).await?;
        }
        self.offer = offer;
        Ok(())
    }

    async fn publish_slices(&mut self, specs: &[Value]) -> Result<(), ApiError> {
        self.generation += 1;
        let (cluster, node) = (&self.world.cluster, self.host.instance.node_name());
        let mut names = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            let count = specs.iter().filter(|other| other["driver"] == spec["driver"]).count();
            let name = format!("{node}-{}-{index}", spec.text("/driver"));
            let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": self.uid, "controller": true});
            let mut slice = json!({
                "apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice",
                "metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec,
            });
            slice["spec"]["nodeName"] = json!(node);
            slice["spec"]["pool"] = json!({"name": node, "generation": self.generation, "resourceSliceCount": count});
            let apply = format!("{SLICES}/{name}?fieldManager=driver&force=true");
            cluster.send(Method::PATCH, &apply, "application/apply-patch+yaml", &slice).await?;
            names.push(format!(",metadata.name!={name}"));
        }
        if self.generation > 1 {
            let stale = format!("{SLICES}?fieldSelector=spec.nodeName={node}{}", names.concat());
            cluster.send(Method::DELETE, &stale, "application/json", &json!({})).await?;
        }
        Ok(())
    }

    /// Does what the cloud's node controller and the pod collector do after a termination, without
    /// their minute of delay.
    async fn clear_away(&mut self) -> Result<(), ApiError> {
        self.set_ready("Unknown").await?;
        let cluster = &self.world.cluster;
        // A finalizer keeps the Node. Hundreds may wait at once, so the pause grows.
        let mut pause = 4 * TICK;
        loop {
            match cluster.send(Method::DELETE, &self.path, "application/json", &json!({})).await {
                Err(error) if error.code == 404 => break,
                Err(error) => return Err(error),
                Ok(_) => tokio::time::sleep(pause).await,
            }
            pause = Duration::from_secs(15).min(2 * pause);
        }
        for pod in self.world.pods.on(&self.host.instance.node_name()) {
            pods::remove(cluster, &pod).await?;
        }
        Ok(())
    }
}

/// An object that exists already is left as it is.
pub(super) async fn create(cluster: &Cluster, path: &str, object: &Value) -> Result<(), ApiError> {
    match cluster.post(path, object).await {
        Err(error) if error.code != 409 => Err(error),
        _ => Ok(()),
    }
}

fn ready_condition(status: &str) -> Value {
    let reason = match status {
        "True" => "KubeletReady",
        "False" => "KubeletNotReady",
        _ => "NodeStatusUnknown",
    };
    let now = format!("{:.0}", Timestamp::now());
    json!({"type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now})
}
