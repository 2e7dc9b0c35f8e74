//! Devices, as `tenon plan` predicts and allocates them.

mod claims;
mod doubts;
mod drivers;
mod learning;
mod profiles;

use serde_json::{Value, json};

use crate::{items, read, tenon_with};

const NVIDIA: &str = "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type";
const DRA_IMAGE: &str = "nvcr.io/nvidia/k8s-dra-driver-gpu:v25.12.0";
const PLUGIN_IMAGE: &str = "nvcr.io/nvidia/k8s-device-plugin:v0.17.4";

/// A cluster in the making: the class `default`, the pool `gpu` and the drivers' DeviceClasses.
#[derive(Clone)]
struct Cluster(Vec<Value>);

struct Plan(Value);

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn merge(into: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) if into.is_object() => {
            fields.into_iter().for_each(|(key, value)| merge(&mut into[key], value))
        }
        other => *into = other,
    }
}

/// A request for one GPU that passes a selector, in which `GPU` and `MEMORY` stand for its attributes and its memory.
fn gpu_where(selector: &str) -> String {
    let selector = selector.replace("GPU.", "device.attributes['gpu.nvidia.com'].");
    let selector = selector.replace("MEMORY", "device.capacity['gpu.nvidia.com'].memory");
    format!("deviceClassName: gpu, selectors: [{{cel: {{expression: {}}}}}]", json!(selector))
}

fn mig(profile: &str) -> String {
    gpu_where(&format!("GPU.profile == '{profile}'")).replace("deviceClassName: gpu", "deviceClassName: mig")
}

impl Cluster {
    fn of(families: &str) -> Self {
        let class = "{role: node, amiSelectorTerms: [{alias: al2023@latest}], subnetSelectorTerms: [{id: subnet-1}], securityGroupSelectorTerms: [{id: sg-1}]}";
        Self(Vec::new())
            .with("EC2NodeClass", "default", class)
            .pool("gpu", families)
            .class("gpu", &format!("{NVIDIA} == 'gpu'"))
            .class("mig", &format!("{NVIDIA} == 'mig'"))
            .class("efa", "device.driver == 'dra.net' && device.attributes['dra.net'].pciDevice == 'Elastic Fabric Adapter (EFA)'")
            .class("neuron", "device.driver == 'neuron.aws.com'")
            .class("amd", "device.driver == 'gpu.amd.com'")
            .class("channel", "device.driver == 'compute-domain.nvidia.com' && device.attributes['compute-domain.nvidia.com'].type == 'channel'")
    }

    fn with(mut self, kind: &str, name: &str, spec: &str) -> Self {
        let api_version = match kind {
            "Pod" | "Node" | "Namespace" => "v1",
            "DaemonSet" => "apps/v1",
            "NodePool" | "NodeClaim" => "karpenter.sh/v1",
            "NodeOverlay" => "karpenter.sh/v1alpha1",
            "ClusterPolicy" => "nvidia.com/v1",
            "CSINode" => "storage.k8s.io/v1",
            "EC2NodeClass" => "karpenter.k8s.aws/v1",
            "DeviceProfile" => "tenon.sh/v1alpha1",
            _ => "resource.k8s.io/v1",
        };
        self.0.push(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": yaml(spec)}));
        self
    }

    /// Merges a patch into the last object of a kind.
    fn edit(mut self, kind: &str, patch: &str) -> Self {
        merge(self.0.iter_mut().rfind(|object| object["kind"] == kind).unwrap(), yaml(patch));
        self
    }

    fn sample(mut self, name: &str) -> Self {
        self.0.push(yaml(&read(&format!("config/samples/device-profiles/{name}.yaml"))));
        self
    }

    fn pool(self, name: &str, families: &str) -> Self {
        let spec = format!(
            "template: {{spec: {{nodeClassRef: {{group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}, requirements: [
              {{key: karpenter.k8s.aws/instance-family, operator: In, values: [{families}]}},
              {{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}}]}}}}"
        );
        self.with("NodePool", name, &spec)
    }

    fn class(self, name: &str, selector: &str) -> Self {
        self.with("DeviceClass", name, &json!({"selectors": [{"cel": {"expression": selector}}]}).to_string())
    }

    /// Lets the class `gpu` answer to `nvidia.com/gpu`.
    fn one_ledger(mut self) -> Self {
        let class = self.0.iter_mut().find(|object| object["kind"] == "DeviceClass").unwrap();
        class["spec"]["extendedResourceName"] = json!("nvidia.com/gpu");
        self
    }

    fn bottlerocket(self, settings: &str) -> Self {
        let user_data = format!("[settings.kubelet-device-plugins.nvidia]\n{settings}");
        self.edit(
            "EC2NodeClass",
            &json!({"spec": {"amiSelectorTerms": [{"alias": "bottlerocket@latest"}], "userData": user_data}})
                .to_string(),
        )
    }

    /// `pod` has further fields of the pod's spec.
    fn daemon_set(self, name: &str, image: &str, pod: &str) -> Self {
        let mut spec = json!({"containers": [{"name": "main", "image": image}]});
        merge(&mut spec, yaml(&format!("{{{pod}}}")));
        let labels = json!({"app": name});
        self.with(
            "DaemonSet",
            name,
            &json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}})
                .to_string(),
        )
    }

    fn pods(mut self, count: usize, spec: &str) -> Self {
        for _ in 0..count {
            let (name, mut pod) =
                (format!("job-{}", self.0.len()), json!({"containers": [{"name": "main", "image": "app"}]}));
            merge(&mut pod, yaml(&format!("{{{spec}}}")));
            self = self.with("Pod", &name, &pod.to_string());
        }
        self
    }

    fn limited_pods(self, count: usize, limits: &str) -> Self {
        self.pods(count, &format!("containers: [{{name: main, image: app, resources: {{limits: {{{limits}}}}}}}]"))
    }

    /// Pods that each have a claim with these `devices`.
    fn claiming(self, count: usize, devices: &str) -> Self {
        let name = format!("claim-{}", self.0.len());
        self.with("ResourceClaimTemplate", &name, &format!("spec: {{devices: {{{devices}}}}}"))
            .pods(count, &format!("resourceClaims: [{{name: c, resourceClaimTemplateName: {name}}}]"))
    }

    /// Pods that each have a claim with one request.
    fn asking(self, count: usize, exactly: &str) -> Self {
        self.claiming(count, &format!("requests: [{{name: r, exactly: {{{exactly}}}}}]"))
    }

    #[track_caller]
    fn plan(&self) -> Plan {
        let run = tenon_with(
            &["plan", "-f", "-", "-o", "json"],
            json!({"apiVersion": "v1", "kind": "List", "items": self.0}).to_string(),
        );
        Plan(run.json())
    }
}

impl Plan {
    fn types(&self) -> Vec<&str> {
        let mut types: Vec<_> =
            items(&self.0["nodes"]).iter().map(|node| node["instanceType"].as_str().unwrap()).collect();
        types.sort_unstable();
        types
    }

    /// Every pod is placed, and these are the new nodes.
    #[track_caller]
    fn buys(&self, types: &[&str]) -> &Self {
        assert!(self.types() == types && items(&self.0["unplaced"]).is_empty(), "expected {types:?}: {:#}", self.0);
        self
    }

    /// Nothing is bought, and a pod is told this.
    #[track_caller]
    fn refuses(&self, reason: &str, words: &str) {
        let told = |pod: &Value| pod["reason"] == reason && pod["message"].as_str().unwrap().contains(words);
        assert!(
            self.types().is_empty() && items(&self.0["unplaced"]).iter().any(told),
            "expected {reason}, {words}: {:#}",
            self.0
        );
    }

    #[track_caller]
    fn warns(&self, words: &str) {
        assert!(self.0["warnings"].to_string().contains(words), "expected a warning of {words}: {:#}", self.0);
    }

    /// One node is bought to find something out, and a warning says what.
    #[track_caller]
    fn probes(&self, words: &str) {
        assert_eq!(self.types().len(), 1, "{:#}", self.0);
        self.warns(words);
    }
}
