//! Bottlerocket: the user's TOML, with our settings laid over it.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::{Boot, Fault};

pub(super) fn render(boot: &Boot) -> Result<String, Fault> {
    let malformed = |error: toml::de::Error| Fault::Malformed(format!("is not TOML: {}", error.message()));
    let mut document: Table = boot.custom.parse().map_err(malformed)?;
    let settings = table(&mut document, "settings")?;
    if boot.raid0 {
        table(settings, "bootstrap-commands")?
            .insert("000-mount-instance-storage".to_owned(), mount_local_disks(boot.release));
    }
    let kubernetes = table(settings, "kubernetes")?;
    table(kubernetes, "node-labels")?
        .extend(boot.labels.iter().map(|(key, value)| (key.clone(), value.as_str().into())));
    kubernetes.extend(own_settings(boot).into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    Ok(document.to_string())
}

/// The release in a name such as `bottlerocket-aws-k8s-1.34-x86_64-v1.50.0-80378023`.
pub(super) fn release(image_name: &str) -> Option<&str> {
    let is_release =
        |part: &&str| part.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    image_name.strip_prefix("bottlerocket-")?.split('-').find(is_release)
}

/// The table under `key`, made if there is none.
fn table<'a>(parent: &'a mut Table, key: &str) -> Result<&'a mut Table, Fault> {
    let value = parent.entry(key).or_insert_with(|| Table::new().into());
    value.as_table_mut().ok_or_else(|| Fault::Malformed(format!("has a {key} that is not a table")))
}

/// The keys of `settings.kubernetes` that replace the user's.
fn own_settings(boot: &Boot) -> [(&'static str, Option<Value>); 15] {
    let kubelet = &boot.kubelet;
    let map = |map: &BTreeMap<String, String>| (!map.is_empty()).then(|| map.clone().into());
    let percent = |percent: Option<i32>| percent.map(|percent| percent.to_string().into());
    let mut taints: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for taint in boot.taints {
        taints.entry(taint.key.clone()).or_default().push(format!("{}:{}", taint.value, taint.effect.as_str()));
    }
    let dns = match kubelet.cluster_dns.as_slice() {
        [] => None,
        [one] => Some(one.as_str().into()),
        several => Some(several.to_vec().into()),
    };
    [
        ("cluster-name", Some(boot.cluster.name.as_str().into())),
        ("api-server", Some(boot.cluster.endpoint.as_str().into())),
        ("cluster-certificate", Some(boot.cluster.ca_bundle.as_str().into())),
        ("cluster-dns-ip", dns),
        ("max-pods", boot.max_pods().map(Value::from)),
        ("node-taints", Some(taints.into())),
        ("kube-reserved", map(&kubelet.kube_reserved)),
        ("system-reserved", map(&kubelet.system_reserved)),
        ("eviction-hard", map(&kubelet.eviction_hard)),
        ("eviction-soft", map(&kubelet.eviction_soft)),
        ("eviction-soft-grace-period", map(&kubelet.eviction_soft_grace_period)),
        ("eviction-max-pod-grace-period", kubelet.eviction_max_pod_grace_period.map(Value::from)),
        ("cpu-cfs-quota-enforced", kubelet.cpu_cfs_quota.map(Value::from)),
        ("image-gc-high-threshold-percent", percent(kubelet.image_gc_high_threshold_percent)),
        ("image-gc-low-threshold-percent", percent(kubelet.image_gc_low_threshold_percent)),
    ]
}

fn mount_local_disks(release: Option<&str>) -> Value {
    let mut bind = vec!["apiclient", "ephemeral-storage", "bind"];
    // From 1.46 the command knows the folders itself, and binds more than these, such as SOCI's.
    let mut numbers = release.unwrap_or_default().trim_start_matches('v').split('.').map(|n| n.parse().unwrap_or(0));
    if (numbers.next(), numbers.next()) < (Some(1_u32), Some(46)) {
        bind.extend(["--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]);
    }
    let commands = vec![vec!["apiclient", "ephemeral-storage", "init"], bind];
    BTreeMap::from([("commands", Value::from(commands)), ("mode", "always".into()), ("essential", true.into())]).into()
}
