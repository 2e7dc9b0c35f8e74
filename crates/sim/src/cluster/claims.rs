//! ResourceClaims. A request takes any free devices of the driver that its class is named after.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    Object,
    api::{CLAIMS, PODS},
    object::{key, owned_by},
    world::World,
};

impl World {
    /// Makes a claim from each template that a pod names.
    pub(crate) fn make_claims(&mut self, pod: &str) {
        let Some(pod) = self.store.get(PODS, pod).filter(|pod| pod["status"]["resourceClaimStatuses"].is_null()) else {
            return;
        };
        let mut wanted = Vec::new();
        for entry in pod.items("/spec/resourceClaims") {
            let Some(template) = entry["resourceClaimTemplateName"].as_str() else { continue };
            let Some(template) = self.store.get("resourceclaimtemplates", &key(pod.namespace(), template)) else {
                return;
            };
            wanted.push((entry.text("/name"), template));
        }
        let mut statuses = Vec::new();
        for (name, template) in wanted {
            let annotations = json!({"resource.kubernetes.io/pod-claim-name": name});
            let claim = json!({
                "apiVersion": "resource.k8s.io/v1",
                "kind": "ResourceClaim",
                "metadata": {"generateName": format!("{}-{name}-", pod.name()), "annotations": annotations},
                "spec": template["spec"]["spec"],
            });
            let claim = self.create(CLAIMS, owned_by(claim, &pod)).expect("a valid claim");
            statuses.push(json!({"name": name, "resourceClaimName": claim.name()}));
        }
        self.edit(PODS, &pod.key(), |pod| pod["status"]["resourceClaimStatuses"] = statuses.into());
    }

    /// Each is `None` until it exists.
    fn claims_of(&self, pod: &Value) -> Vec<Option<Arc<Value>>> {
        let find = |entry: &Value| {
            let made = pod.items("/status/resourceClaimStatuses").iter().find(|made| made["name"] == entry["name"]);
            self.store.get(CLAIMS, &key(pod.namespace(), made.unwrap_or(entry)["resourceClaimName"].as_str()?))
        };
        pod.items("/spec/resourceClaims").iter().map(find).collect()
    }

    /// The devices that each of a pod's claims would get on a node, or `None` if one cannot be served there.
    pub(super) fn allocation(&self, pod: &Value, node: &str) -> Option<Vec<(String, Vec<Value>)>> {
        if pod["spec"]["resourceClaims"].is_null() {
            return Some(Vec::new());
        }
        let is_free = |device: &&_| self.index.allocated.get(node).is_none_or(|taken| !taken.contains(*device));
        let mut free: Vec<_> = self.index.devices.get(node).into_iter().flatten().filter(is_free).collect();
        let mut allocation = Vec::new();
        for claim in self.claims_of(pod) {
            let claim = claim?;
            let mut results = claim.items("/status/allocation/devices/results").to_vec();
            let requests = if results.is_empty() { claim.items("/spec/devices/requests") } else { &[] };
            for request in requests {
                for _ in 0..request["exactly"]["count"].as_u64().unwrap_or(1) {
                    let at = free.iter().position(|(driver, _)| request["exactly"]["deviceClassName"] == **driver)?;
                    let (driver, device) = free.remove(at);
                    results.push(json!({"request": request["name"], "driver": driver, "pool": node, "device": device}));
                }
            }
            if results.iter().any(|result| result["pool"] != node) {
                return None;
            }
            allocation.push((claim.key(), results));
        }
        Some(allocation)
    }

    pub(super) fn allocate_claims(&mut self, pod: &Value, node: &str) {
        for (claim, results) in self.allocation(pod, node).unwrap_or_default() {
            self.edit(CLAIMS, &claim, |claim| {
                let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
                let mut users = claim.items("/status/reservedFor").to_vec();
                users.push(json!({"resource": "pods", "name": pod.name(), "uid": pod.uid()}));
                let allocation =
                    json!({"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}});
                claim["status"] = json!({"allocation": allocation, "reservedFor": users});
            });
        }
    }

    /// A claim that loses its last user gives its devices back.
    pub(super) fn release_claims(&mut self, pod: &Value) {
        for claim in self.claims_of(pod).into_iter().flatten() {
            let mut users = claim.items("/status/reservedFor").to_vec();
            users.retain(|user| user["uid"] != pod.uid());
            if claim.owner()["uid"] == pod.uid() {
                self.discard(CLAIMS, &claim.key(), None);
            } else if users.is_empty() {
                self.edit(CLAIMS, &claim.key(), |claim| claim["status"] = json!({}));
            } else {
                self.edit(CLAIMS, &claim.key(), |claim| claim["status"]["reservedFor"] = users.into());
            }
        }
    }
}
