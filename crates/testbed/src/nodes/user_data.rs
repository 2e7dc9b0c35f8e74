//! Reads user data as each family of image does, down to the kubelet's settings.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::GpuLayout;
use crate::Object;
use crate::aws::ImageFamily;

#[derive(Debug, Default)]
pub(super) struct Settings {
    pub(super) cluster_name: String,
    pub(super) endpoint: String,
    pub(super) certificate_authority: String,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) taints: Vec<Value>,
    pub(super) max_pods: Option<u64>,
    pub(super) kube_reserved: Value,
    pub(super) system_reserved: Value,
    pub(super) eviction_hard: Value,
    pub(super) uses_instance_store: bool,
    /// Bottlerocket's own NVIDIA device plugin, unless it is turned off.
    pub(super) plugin: Option<BuiltInPlugin>,
}

#[derive(Debug)]
pub(super) struct BuiltInPlugin {
    pub(super) sharing: GpuLayout,
    pub(super) resource: &'static str,
    /// MIG profiles by GPU model, such as `h100.80gb`.
    pub(super) mig_profiles: Value,
}

pub(super) fn read(family: ImageFamily, user_data: &str) -> Result<Settings> {
    match family {
        ImageFamily::Al2023 => nodeadm(user_data),
        ImageFamily::Al2 => bootstrap_script(user_data),
        ImageFamily::Bottlerocket => bottlerocket(user_data),
    }
}

/// Parses `key=value:Effect` or `key:Effect`.
pub(super) fn taint(text: &str) -> Value {
    let (pair, effect) = text.rsplit_once(':').unwrap_or((text, ""));
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    json!({"key": key, "value": value, "effect": effect})
}

/// The content type and body of each part, or the whole text if it is not a MIME document.
fn mime_parts(document: &str) -> Vec<(String, String)> {
    let document = document.replace("\r\n", "\n");
    let header = document.split("\n\n").next().unwrap_or_default();
    let Some((_, rest)) = header.split_once("boundary=") else { return vec![(String::new(), document)] };
    let delimiter = format!("\n--{}", rest.lines().next().unwrap_or_default().trim_matches('"'));
    let part = |text: &str| {
        let (headers, body) = text.split_once("\n\n")?;
        let content_type = headers.lines().find_map(|line| line.strip_prefix("Content-Type: "))?;
        Some((content_type.to_owned(), body.to_owned()))
    };
    document.split(&delimiter).skip(1).filter_map(part).collect()
}

fn nodeadm(user_data: &str) -> Result<Settings> {
    let mut spec = Value::Null;
    for (content_type, body) in mime_parts(user_data) {
        if content_type.is_empty() || content_type.starts_with("application/node.eks.aws") {
            let config: Value = serde_saphyr::from_str(&body).context("nodeadm cannot read the user data")?;
            ensure!(config["kind"] == "NodeConfig" && config["apiVersion"] == "node.eks.aws/v1alpha1", "no NodeConfig");
            merge(&mut spec, &config["spec"], "");
        }
    }
    ensure!(!spec.text("/cluster/cidr").is_empty(), "nodeadm needs cluster.cidr");
    let config = &spec["kubelet"]["config"];
    let mut settings = Settings {
        cluster_name: spec.text("/cluster/name").to_owned(),
        endpoint: spec.text("/cluster/apiServerEndpoint").to_owned(),
        certificate_authority: spec.text("/cluster/certificateAuthority").to_owned(),
        taints: config.items("/registerWithTaints").to_vec(),
        max_pods: config["maxPods"].as_u64(),
        kube_reserved: config["kubeReserved"].clone(),
        system_reserved: config["systemReserved"].clone(),
        eviction_hard: config["evictionHard"].clone(),
        uses_instance_store: spec.text("/instance/localStorage/strategy") == "RAID0",
        ..Settings::default()
    };
    for flags in spec.items("/kubelet/flags") {
        settings.read_flags(flags.text(""));
    }
    Ok(settings)
}

/// Later documents win, except that kubelet flags add up.
fn merge(base: &mut Value, overlay: &Value, field: &str) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            for (key, value) in overlay {
                merge(base.entry(key).or_insert(Value::Null), value, key);
            }
        }
        (Value::Array(base), Value::Array(overlay)) if field == "flags" => base.extend(overlay.iter().cloned()),
        (base, _) => base.clone_from(overlay),
    }
}

fn bootstrap_script(user_data: &str) -> Result<Settings> {
    let scripts = mime_parts(user_data);
    let call = scripts.iter().rev().find_map(|(_, script)| script.split_once("/etc/eks/bootstrap.sh"));
    let Some((_, arguments)) = call else { bail!("nothing runs /etc/eks/bootstrap.sh") };
    let mut settings = Settings::default();
    let mut words = shell_words(arguments).into_iter();
    while let Some(word) = words.next() {
        if !word.starts_with("--") {
            settings.cluster_name = word;
            continue;
        }
        let value = words.next().with_context(|| format!("{word} has no value"))?;
        match word.as_str() {
            "--apiserver-endpoint" => settings.endpoint = value,
            "--b64-cluster-ca" => settings.certificate_authority = value,
            "--kubelet-extra-args" => settings.read_flags(&value),
            "--local-disks" => settings.uses_instance_store = value == "raid0",
            _ => {}
        }
    }
    Ok(settings)
}

/// The words of the first command in `text`, with quotes and escapes resolved.
fn shell_words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None, '\n') => break,
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '\'' | '"') => (quote, word) = (Some(character), word.or(Some(String::new()))),
            (Some(open), _) if open == character => quote = None,
            (None | Some('"'), '\\') => match characters.next() {
                Some('\n') | None => {}
                Some(escaped) => word.get_or_insert_default().push(escaped),
            },
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    words
}

impl Settings {
    fn read_flags(&mut self, flags: &str) {
        for word in shell_words(flags) {
            let Some((flag, value)) = word.split_once('=') else { continue };
            let pairs = |separator| value.split(',').filter_map(move |pair| pair.split_once(separator));
            match flag {
                "--node-labels" => self.labels.extend(pairs('=').map(|(key, value)| (key.into(), value.into()))),
                "--register-with-taints" => self.taints = value.split(',').map(taint).collect(),
                "--max-pods" => self.max_pods = value.parse().ok(),
                "--kube-reserved" => self.kube_reserved = pairs('=').collect(),
                "--system-reserved" => self.system_reserved = pairs('=').collect(),
                "--eviction-hard" => self.eviction_hard = pairs('<').collect(),
                _ => {}
            }
        }
    }
}

fn bottlerocket(user_data: &str) -> Result<Settings> {
    let document: Value = toml::from_str(user_data).context("Bottlerocket cannot read the user data")?;
    let settings = &document["settings"];
    let kubernetes = &settings["kubernetes"];
    let table = |name| kubernetes[name].as_object().into_iter().flatten();
    let taints = table("node-taints").flat_map(|(key, values): (&String, &Value)| {
        values.items("").iter().map(move |value| taint(&format!("{key}={}", value.text(""))))
    });
    Ok(Settings {
        cluster_name: kubernetes.text("/cluster-name").to_owned(),
        endpoint: kubernetes.text("/api-server").to_owned(),
        certificate_authority: kubernetes.text("/cluster-certificate").to_owned(),
        labels: table("node-labels").map(|(key, value)| (key.clone(), value.text("").to_owned())).collect(),
        taints: taints.collect(),
        max_pods: kubernetes["max-pods"].as_u64(),
        kube_reserved: kubernetes["kube-reserved"].clone(),
        system_reserved: kubernetes["system-reserved"].clone(),
        eviction_hard: kubernetes["eviction-hard"].clone(),
        uses_instance_store: settings["bootstrap-commands"].to_string().contains("ephemeral-storage"),
        plugin: built_in_plugin(&settings["kubelet-device-plugins"]["nvidia"]),
    })
}

fn built_in_plugin(nvidia: &Value) -> Option<BuiltInPlugin> {
    let (sharing, resource) = match nvidia.text("/device-sharing-strategy") {
        strategy @ ("time-slicing" | "mps") => (
            GpuLayout::TimeSliced(nvidia[strategy]["replicas"].as_u64().unwrap_or(2)),
            if nvidia[strategy]["rename-by-default"] == false { "nvidia.com/gpu" } else { "nvidia.com/gpu.shared" },
        ),
        _ => (GpuLayout::Whole, "nvidia.com/gpu"),
    };
    let is_partitioned = nvidia["device-partitioning-strategy"] == "mig";
    let mig_profiles = if is_partitioned { nvidia["mig"]["profile"].clone() } else { Value::Null };
    (nvidia["enabled"] != false).then_some(BuiltInPlugin { sharing, resource, mig_profiles })
}

#[cfg(test)]
mod tests {
    use super::*;

    const AL2023: &str = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n--//
Content-Type: application/node.eks.aws\n
{apiVersion: node.eks.aws/v1alpha1, kind: NodeConfig, spec: {kubelet: {config: {maxPods: 1}, flags: [--node-labels=a=1]}}}
--//\nContent-Type: application/node.eks.aws\n
apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:
  cluster: {name: demo, cidr: 10.0.0.0/16}
  kubelet:
    config: {maxPods: 9, registerWithTaints: [{key: t, value: v, effect: NoSchedule}]}
    flags: ['--node-labels=\"b=2\"']
--//--";

    const AL2: &str = "#!/bin/bash\n/etc/eks/bootstrap.sh 'demo' \\
--kubelet-extra-args '--node-labels=\"a=1,b=2\" --register-with-taints=t=v:NoSchedule --max-pods=9'\necho done";

    const BOTTLEROCKET: &str = "[settings.kubernetes]\ncluster-name = 'demo'\nmax-pods = 9
node-labels = {a = '1', b = '2'}\nnode-taints = {t = ['v:NoSchedule']}";

    #[test]
    fn each_family_reads_its_own_user_data_and_no_other() {
        let all = [(ImageFamily::Al2023, AL2023), (ImageFamily::Al2, AL2), (ImageFamily::Bottlerocket, BOTTLEROCKET)];
        for (family, own) in all {
            let settings = read(family, own).unwrap();
            assert_eq!((settings.cluster_name.as_str(), settings.max_pods), ("demo", Some(9)), "{family:?}");
            assert_eq!(json!(settings.labels), json!({"a": "1", "b": "2"}), "{family:?}");
            assert_eq!(settings.taints, [taint("t=v:NoSchedule")], "{family:?}");
            assert_eq!(all.iter().filter(|(_, text)| read(family, text).is_ok()).count(), 1, "{family:?}");
        }
    }
}
