//! The Node that a kubelet and the cloud's node controller would register.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Boot;
use super::devices::attached_efas;
use super::user_data::{self, Settings};
use crate::Object;
use crate::aws::{Account, CLUSTER_NAME, Image, ImageFamily, Instance, KUBERNETES_VERSION, REGION, zone_id};

const MIB: f64 = 1024.0 * 1024.0;
const GIB: f64 = 1024.0 * MIB;
/// What firmware and the kernel leave of the nominal memory.
const USABLE_MEMORY: f64 = 0.955;
/// What Amazon Linux sets aside when it finds an EFA.
const EFA_HUGE_PAGES: f64 = 5128.0 * 2.0 * MIB;

/// An instance whose user data lets it join.
pub(super) struct Host {
    pub(super) instance: Instance,
    pub(super) image: Image,
    pub(super) settings: Settings,
}

impl Host {
    pub(super) fn boot(account: &Account, instance: &Instance) -> Result<Self> {
        let image = account.images.get(&instance.image_id).context("its image is gone")?.clone();
        let settings = user_data::read(image.family, &instance.user_data)?;
        ensure!(settings.cluster_name == CLUSTER_NAME, "it looks for the cluster {:?}", settings.cluster_name);
        ensure!(settings.endpoint == account.cluster_endpoint, "it cannot reach {:?}", settings.endpoint);
        let issuer = certificates(&account.certificate_authority).pop().unwrap_or_default();
        ensure!(certificates(&settings.certificate_authority).contains(&issuer), "it does not trust the API server");
        let profile = account.instance_profiles.get(instance.template.text("/IamInstanceProfile/Name"));
        ensure!(profile.is_some_and(|profile| profile.role.is_some()), "its instance profile has no role");
        let forbidden: Vec<_> = settings.labels.keys().filter(|key| !kubelet_may_set(key)).collect();
        ensure!(forbidden.is_empty(), "the kubelet refuses the labels {forbidden:?}");
        Ok(Self { instance: instance.clone(), image, settings })
    }

    pub(super) fn node(&self, boot: &Boot) -> Value {
        let Self { instance, settings, .. } = self;
        let architecture = if instance.machine().architecture() == "arm64" { "arm64" } else { "amd64" };
        let mut labels = json!(settings.labels);
        for (key, value) in [
            ("kubernetes.io/hostname", instance.node_name().as_str()),
            ("kubernetes.io/os", "linux"),
            ("kubernetes.io/arch", architecture),
            ("beta.kubernetes.io/os", "linux"),
            ("beta.kubernetes.io/arch", architecture),
            ("node.kubernetes.io/instance-type", &instance.instance_type),
            ("topology.kubernetes.io/region", REGION),
            ("topology.kubernetes.io/zone", &instance.zone),
            ("topology.k8s.aws/zone-id", zone_id(&instance.zone)),
            ("topology.ebs.csi.aws.com/zone", &instance.zone),
        ] {
            labels[key] = value.into();
        }
        let more = boot.extra_taints.iter().map(String::as_str).chain(["node.kubernetes.io/not-ready:NoSchedule"]);
        let taints: Value = settings.taints.iter().cloned().chain(more.map(user_data::taint)).collect();
        let (mut capacity, mut allocatable) = self.resources(boot);
        for (name, amount) in &boot.extra_resources {
            (capacity[name], allocatable[name]) = (amount.to_string().into(), amount.to_string().into());
        }
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": instance.node_name(), "labels": labels},
            "spec": {"providerID": instance.provider_id(), "taints": taints},
            "status": {
                "capacity": capacity,
                "allocatable": allocatable,
                "nodeInfo": {"kubeletVersion": format!("v{KUBERNETES_VERSION}.2"), "osImage": self.image.name},
            },
        })
    }

    fn resources(&self, boot: &Boot) -> (Value, Value) {
        let (machine, settings) = (self.instance.machine(), &self.settings);
        let interface_pods = machine.interfaces_per_card * (machine.addresses_per_interface - 1) + 2;
        let pods = settings.max_pods.unwrap_or(interface_pods);
        let reserved_for = if self.image.family == ImageFamily::Bottlerocket { pods } else { interface_pods };

        let cpu = machine.vcpus as f64;
        let memory = (machine.memory_mib as f64 * USABLE_MEMORY - boot.missing_memory_mib as f64) * MIB;
        let storage = self.storage();
        let has_pages = attached_efas(self) > 0 && self.image.family != ImageFamily::Bottlerocket;
        let huge_pages = if has_pages { EFA_HUGE_PAGES } else { 0.0 };
        let reserved = |name: &str, default| {
            amount(&settings.kube_reserved[name], 0.0).unwrap_or(default)
                + amount(&settings.system_reserved[name], 0.0).unwrap_or(0.0)
        };
        let threshold =
            |signal: &str, whole, default| amount(&settings.eviction_hard[signal], whole).unwrap_or(default);
        let table = |cpu: f64, memory: f64, storage: f64| {
            json!({
                "cpu": format!("{:.0}m", cpu * 1000.0), "memory": format!("{:.0}Ki", memory / 1024.0),
                "ephemeral-storage": format!("{storage:.0}"), "pods": pods.to_string(),
                "hugepages-1Gi": "0", "hugepages-2Mi": format!("{huge_pages:.0}"),
            })
        };
        let allocatable = table(
            cpu - reserved("cpu", reserved_cpu(machine.vcpus)),
            memory
                - huge_pages
                - reserved("memory", (255 + 11 * reserved_for) as f64 * MIB)
                - threshold("memory.available", memory, 100.0 * MIB),
            storage - reserved("ephemeral-storage", GIB) - threshold("nodefs.available", storage, storage / 10.0),
        );
        (table(cpu, memory, storage), allocatable)
    }

    fn storage(&self) -> f64 {
        let nvme_gb = self.instance.machine().nvme_gb;
        if self.settings.uses_instance_store && nvme_gb > 0 {
            return nvme_gb as f64 * 1e9;
        }
        let device = if self.image.family == ImageFamily::Bottlerocket { "/dev/xvdb" } else { "/dev/xvda" };
        let disk = self.instance.template.items("/BlockDeviceMapping").iter().find(|it| it["DeviceName"] == device);
        disk.and_then(|disk| disk.text("/Ebs/VolumeSize").parse().ok()).unwrap_or(20.0) * GIB
    }
}

fn reserved_cpu(vcpus: u64) -> f64 {
    let share = |core| match core {
        0 => 0.06,
        1 => 0.01,
        2 | 3 => 0.005,
        _ => 0.0025,
    };
    (0..vcpus).map(share).sum()
}

/// A quantity, or a percentage of `whole`.
fn amount(value: &Value, whole: f64) -> Option<f64> {
    let text = value.as_str()?;
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let units = [("", 1.0), ("m", 1e-3), ("k", 1e3), ("M", 1e6), ("G", 1e9), ("Ki", 1024.0), ("Mi", MIB), ("Gi", GIB)];
    let (_, unit) = units.into_iter().chain([("%", whole / 100.0)]).find(|(name, _)| *name == suffix)?;
    Some(number.parse::<f64>().ok()? * unit)
}

/// The certificates in a base64 PEM bundle, without their line breaks.
fn certificates(bundle: &str) -> Vec<String> {
    let pem = String::from_utf8(BASE64_STANDARD.decode(bundle).unwrap_or_default()).unwrap_or_default();
    pem.split("-----").skip(2).step_by(4).map(|body| body.split_whitespace().collect()).collect()
}

/// A kubelet exits if its flags name any other label in Kubernetes' own domains.
fn kubelet_may_set(key: &str) -> bool {
    const EXEMPT: [&str; 5] = [
        "kubernetes.io/hostname",
        "kubernetes.io/arch",
        "kubernetes.io/os",
        "topology.kubernetes.io/zone",
        "topology.kubernetes.io/region",
    ];
    let domain = format!(".{}", key.split_once('/').map_or("", |(domain, _)| domain));
    let is_reserved = domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io");
    let is_open = domain.ends_with(".node.kubernetes.io") || domain.ends_with(".kubelet.kubernetes.io");
    !is_reserved || is_open || EXEMPT.contains(&key)
}
