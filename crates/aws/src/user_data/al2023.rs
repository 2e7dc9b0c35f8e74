//! Amazon Linux 2023: a NodeConfig for nodeadm, after the user's parts so that it wins where they disagree.

use serde_json::{Map, Value, json};

use super::{
    Boot, Fault,
    mime::{self, Part},
    pairs,
};

const NODE_CONFIG: &str = "application/node.eks.aws";

pub(super) fn render(boot: &Boot) -> Result<String, Fault> {
    let mut parts = mime::split(boot.custom, content_type)?;
    parts.push(Part::new(NODE_CONFIG, yaml(&node_config(boot)?)));
    Ok(mime::join(&parts))
}

/// The `#!` is tested first, as a short script can be a YAML mapping too.
fn content_type(text: &str) -> &'static str {
    let is_mapping = || serde_saphyr::from_multiple::<Map<String, Value>>(text).is_ok_and(|all| !all.is_empty());
    if !text.starts_with("#!") && is_mapping() { NODE_CONFIG } else { mime::SHELL_SCRIPT }
}

fn node_config(boot: &Boot) -> Result<Value, Fault> {
    let mut kubelet = boot.kubelet.clone();
    let taints = boot.taints.iter().map(|t| json!({"key": t.key, "value": t.value, "effect": t.effect.as_str()}));
    kubelet.other.insert("registerWithTaints".to_owned(), taints.collect());
    let mut spec = json!({
        "cluster": {
            "name": boot.cluster.name,
            "apiServerEndpoint": boot.cluster.endpoint,
            "certificateAuthority": boot.cluster.ca_bundle,
            "cidr": boot.cluster.service_cidr,
        },
        "kubelet": {"config": kubelet, "flags": [format!("--node-labels=\"{}\"", pairs(&boot.labels, '=')?)]},
    });
    if boot.raid0 {
        spec["instance"] = json!({"localStorage": {"strategy": "RAID0"}});
    }
    Ok(json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}))
}

/// JSON is YAML in which every string is quoted, so that no `on` or `0644` changes type. YAML only wants a few more
/// characters escaped.
fn yaml(value: &Value) -> String {
    let mut text = String::new();
    for c in format!("{value:#}").chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                text.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => text.push(c),
        }
    }
    text
}
