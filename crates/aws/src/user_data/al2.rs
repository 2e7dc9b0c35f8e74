//! Amazon Linux 2: a call of the image's bootstrap script, after the user's parts.

use super::{
    Boot, Fault,
    mime::{self, Part},
    pairs, plain,
};

pub(super) fn render(boot: &Boot) -> Result<String, Fault> {
    let mut parts = mime::split(boot.custom, |_| mime::SHELL_SCRIPT)?;
    let words: Vec<_> = arguments(boot)?.iter().map(|argument| quote(argument)).collect();
    parts.push(Part::new(mime::SHELL_SCRIPT, format!("#!/bin/bash -e\n/etc/eks/bootstrap.sh {}\n", words.join(" "))));
    Ok(mime::join(&parts))
}

fn arguments(boot: &Boot) -> Result<Vec<String>, Fault> {
    let dns = boot.kubelet.cluster_dns.first();
    let ipv6 = dns.map_or(boot.cluster.is_ipv6(), |dns| dns.contains(':'));
    let options = [
        ("--apiserver-endpoint", Some(boot.cluster.endpoint.clone())),
        ("--b64-cluster-ca", Some(boot.cluster.ca_bundle.clone())),
        ("--ip-family", ipv6.then(|| "ipv6".to_owned())),
        ("--dns-cluster-ip", dns.cloned()),
        ("--use-max-pods", Some("false".to_owned())),
        ("--kubelet-extra-args", Some(kubelet_flags(boot)?)),
        ("--local-disks", boot.raid0.then(|| "raid0".to_owned())),
    ];
    let options = options.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])).flatten();
    Ok([boot.cluster.name.clone()].into_iter().chain(options).collect())
}

fn kubelet_flags(boot: &Boot) -> Result<String, Fault> {
    let kubelet = &boot.kubelet;
    let taints =
        boot.taints.iter().map(|t| Ok(format!("{}={}:{}", plain(&t.key)?, plain(&t.value)?, t.effect.as_str())));
    let lists = [
        ("node-labels", pairs(&boot.labels, '=')?),
        ("register-with-taints", taints.collect::<Result<Vec<_>, Fault>>()?.join(",")),
        ("system-reserved", pairs(&kubelet.system_reserved, '=')?),
        ("kube-reserved", pairs(&kubelet.kube_reserved, '=')?),
        ("eviction-hard", pairs(&kubelet.eviction_hard, '<')?),
        ("eviction-soft", pairs(&kubelet.eviction_soft, '<')?),
        ("eviction-soft-grace-period", pairs(&kubelet.eviction_soft_grace_period, '=')?),
    ];
    let numbers = [
        ("max-pods", boot.max_pods()),
        ("pods-per-core", kubelet.pods_per_core),
        ("eviction-max-pod-grace-period", kubelet.eviction_max_pod_grace_period),
        ("image-gc-high-threshold", kubelet.image_gc_high_threshold_percent),
        ("image-gc-low-threshold", kubelet.image_gc_low_threshold_percent),
    ];
    let lists =
        lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(flag, list)| format!("--{flag}=\"{list}\""));
    let numbers = numbers.into_iter().filter_map(|(flag, number)| Some(format!("--{flag}={}", number?)));
    let quota = kubelet.cpu_cfs_quota.map(|enforced| format!("--cpu-cfs-quota={enforced}"));
    Ok(lists.chain(numbers).chain(quota).collect::<Vec<_>>().join(" "))
}

/// One word of shell.
fn quote(text: &str) -> String {
    if !text.is_empty() && plain(text).is_ok() { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
