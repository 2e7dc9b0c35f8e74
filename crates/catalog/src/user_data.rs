//! What a class's user data says about a node's size and labels. Scripts are not interpreted.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;
use tenon_api::ec2nodeclass::{AmiFamily, EC2NodeClassSpec, Kubelet};
use tenon_model::{Labels, Quantity, Resources};

pub const HUGE_PAGES: &str = "hugepages-";
pub const HUGE_PAGES_2MI: &str = "hugepages-2Mi";
const RESERVED_CPUS: &str = "reservedSystemCPUs";

/// Whatever cannot be read is left out: the launch reports user data that is malformed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserData {
    /// The class's `spec.kubelet`, with what the user data adds or overrides.
    pub kubelet: Kubelet,
    pub huge_pages: Resources,
    /// Those that the kubelet registers with, besides the pool's.
    pub labels: Labels,
}

impl UserData {
    pub fn of(class: &EC2NodeClassSpec) -> Self {
        let mut read = Self { kubelet: class.kubelet.clone().unwrap_or_default(), ..Self::default() };
        let Some(text) = class.user_data.as_deref() else { return read };
        match class.family() {
            AmiFamily::Bottlerocket => read.bottlerocket(text),
            AmiFamily::AL2023 => read.node_configs(text, false),
            AmiFamily::Custom => {
                // Nothing of the class is written into a custom family's user data, so its own word comes first.
                let stated = std::mem::take(&mut read.kubelet);
                read.bottlerocket(text);
                read.node_configs(text, true);
                text.lines().filter(|line| !line.trim_start().starts_with('#')).for_each(|line| read.flags(line));
                read.fall_back_on(stated);
            }
            _ => {}
        }
        read
    }

    /// How many CPUs `reservedSystemCPUs` lists, as in `0-1,4`. They replace the other reservations of CPU.
    pub(crate) fn reserved_cpus(&self) -> Option<i64> {
        let count = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let [first, last] = [first, last].map(|cpu| cpu.trim().parse::<u16>().ok().map(i64::from));
            Some((last? - first? + 1).max(0))
        };
        text_of(self.kubelet.other.get(RESERVED_CPUS)?)?.split(',').map(count).sum()
    }

    /// The class's own NodeConfig comes last and so wins key by key. Flags win over any configuration.
    fn node_configs(&mut self, text: &str, is_custom: bool) {
        let configs = node_configs(text);
        for config in configs.iter().rev().map(|config| &config["spec"]["kubelet"]["config"]) {
            self.fall_back_on(Kubelet {
                max_pods: pod_count(&config["maxPods"]).filter(|_| is_custom),
                pods_per_core: config["podsPerCore"].as_i64().and_then(|pods| pods.try_into().ok()),
                kube_reserved: texts(&config["kubeReserved"]),
                system_reserved: texts(&config["systemReserved"]),
                eviction_hard: texts(&config["evictionHard"]),
                other: config.get(RESERVED_CPUS).map(|cpus| (RESERVED_CPUS.into(), cpus.clone())).into_iter().collect(),
                ..Kubelet::default()
            });
        }
        let flags = configs.iter().filter_map(|config| config["spec"]["kubelet"]["flags"].as_array()).flatten();
        flags.filter_map(Value::as_str).for_each(|flags| self.flags(flags));
    }

    fn fall_back_on(&mut self, weaker: Kubelet) {
        fn beneath<T>(own: &mut BTreeMap<String, T>, mut weaker: BTreeMap<String, T>) {
            weaker.append(own);
            *own = weaker;
        }
        let own = &mut self.kubelet;
        own.max_pods = own.max_pods.take().or(weaker.max_pods);
        own.pods_per_core = own.pods_per_core.or(weaker.pods_per_core);
        beneath(&mut own.kube_reserved, weaker.kube_reserved);
        beneath(&mut own.system_reserved, weaker.system_reserved);
        beneath(&mut own.eviction_hard, weaker.eviction_hard);
        beneath(&mut own.other, weaker.other);
    }

    fn flags(&mut self, text: &str) {
        let text = text.replace(['"', '\'', '\\'], "");
        let mut words = text.split_whitespace().peekable();
        while let Some(word) = words.next() {
            let Some((flag, value)) = word.split_once('=').or_else(|| Some((word, *words.peek()?))) else { continue };
            let pairs = |separator: char| {
                let pairs = value.split(',').filter_map(move |pair| pair.split_once(separator));
                // A shell variable's value is known only on the node.
                pairs.filter(|(_, value)| !value.contains('$')).map(|(key, value)| (key.to_owned(), value.to_owned()))
            };
            let kubelet = &mut self.kubelet;
            match flag {
                "--kube-reserved" => kubelet.kube_reserved = pairs('=').collect(),
                "--system-reserved" => kubelet.system_reserved = pairs('=').collect(),
                "--eviction-hard" => kubelet.eviction_hard = pairs('<').collect(),
                "--reserved-cpus" => drop(kubelet.other.insert(RESERVED_CPUS.to_owned(), value.into())),
                "--max-pods" => kubelet.max_pods = value.parse().ok().map(IntOrString::Int).or(kubelet.max_pods.take()),
                "--node-labels" => self.labels.extend(pairs('=')),
                _ => {}
            }
        }
    }

    /// A table that the class sets replaces the user's whole.
    fn bottlerocket(&mut self, text: &str) {
        let Ok(document) = toml::from_str::<Value>(text) else { return };
        let (settings, kubelet) = (&document["settings"], &mut self.kubelet);
        let kubernetes = &settings["kubernetes"];
        for (own, name) in [
            (&mut kubelet.kube_reserved, "kube-reserved"),
            (&mut kubelet.system_reserved, "system-reserved"),
            (&mut kubelet.eviction_hard, "eviction-hard"),
        ] {
            if own.is_empty() {
                *own = texts(&kubernetes[name]);
            }
        }
        // Bottlerocket takes no further keys from the class.
        kubelet.other.remove(RESERVED_CPUS);
        kubelet.other.extend(kubernetes.get("reserved-cpus").map(|cpus| (RESERVED_CPUS.to_owned(), cpus.clone())));
        self.labels = texts(&kubernetes["node-labels"]);

        let mut set_aside = |size: &str, pages: &Value| {
            let size: Quantity = format!("{}i", size.trim_end_matches(['B', 'i'])).parse().ok()?;
            let pages: u32 = text_of(pages)?.parse().ok()?;
            self.huge_pages.set(format!("{HUGE_PAGES}{size}"), size.units().saturating_mul(pages.into()));
            Some(())
        };
        let kernel = &settings["boot"]["kernel-parameters"];
        let default_size = kernel["default_hugepagesz"][0].as_str().unwrap_or("2M");
        for (index, pages) in kernel["hugepages"].as_array().into_iter().flatten().enumerate() {
            set_aside(kernel["hugepagesz"][index].as_str().unwrap_or(default_size), pages);
        }
        for key in ["vm.nr_hugepages", "vm/nr_hugepages"] {
            set_aside(default_size, &settings["kernel"]["sysctl"][key]);
        }
    }
}

/// The NodeConfigs in a YAML stream or a MIME document. In both, a line that starts with two dashes ends a part.
fn node_configs(text: &str) -> Vec<Value> {
    let lines: Vec<_> = text.lines().collect();
    let parts = lines.split(|line| line.starts_with("--")).map(|lines| {
        let is_header = |line: &&str| ["content-", "mime-"].iter().any(|start| line.to_lowercase().starts_with(start));
        lines.iter().copied().skip_while(is_header).collect::<Vec<_>>().join("\n")
    });
    let documents = parts.filter(|part| part.contains("NodeConfig")).filter_map(|it| serde_saphyr::from_str(&it).ok());
    documents.filter(|document: &Value| document["kind"] == "NodeConfig").collect()
}

fn pod_count(value: &Value) -> Option<IntOrString> {
    Some(IntOrString::Int(value.as_i64()?.try_into().ok()?))
}

fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}

fn texts(table: &Value) -> BTreeMap<String, String> {
    table.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key.clone(), text_of(value)?))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tenon_api::EC2NodeClass;

    use super::*;
    use crate::Catalog;

    fn class(family: &str, kubelet: Value, user_data: &str) -> EC2NodeClassSpec {
        let mut spec = json!({"subnetSelectorTerms": [], "securityGroupSelectorTerms": [], "amiSelectorTerms": []});
        (spec["amiFamily"], spec["kubelet"], spec["userData"]) = (family.into(), kubelet, user_data.into());
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn reservations_are_read_as_each_image_would_apply_them() {
        let config = |kubelet: &str| format!("kind: NodeConfig\nspec: {{kubelet: {{{kubelet}}}}}");
        let two = config("config: {systemReserved: {cpu: 2}}");
        let mime = format!(
            "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n--B\nContent-Type: text/x-shellscript\n\n\
             #!/bin/sh\n--B\nContent-Type: application/node.eks.aws\n\n---\n{two}\n--B--"
        );
        let (none, one) = (json!({}), json!({"systemReserved": {"cpu": "1"}}));
        let catalog = Catalog::builtin();
        for (case, family, kubelet, user_data, millicores) in [
            ("a NodeConfig", "AL2023", &none, &*two, 1920),
            ("one part of several", "AL2023", &none, &mime, 1920),
            ("the class wins", "AL2023", &one, &two, 2920),
            ("a flag wins over the class", "AL2023", &one, &config("flags: [--system-reserved=cpu=3]"), 920),
            ("listed CPUs replace the rest", "AL2023", &one, &config("config: {reservedSystemCPUs: '0,2-3'}"), 1000),
            ("TOML", "Bottlerocket", &none, "[settings.kubernetes.kube-reserved]\ncpu = '500m'", 3500),
            ("a script", "Custom", &one, "bootstrap.sh c --kubelet-extra-args '--system-reserved cpu=2'", 1920),
            ("a comment", "Custom", &none, "# --system-reserved=cpu=2", 3920),
            ("nonsense", "AL2023", &none, "kind: NodeConfig\nspec: [", 3920),
        ] {
            let class = EC2NodeClass::new("default", class(family, kubelet.clone(), user_data));
            assert_eq!(
                catalog.instance_type(&class, "g5.xlarge").unwrap().allocatable.get("cpu"),
                millicores,
                "{case}"
            );
        }
    }

    #[test]
    fn bottlerocket_sets_huge_pages_aside_by_sysctl_or_at_boot() {
        for (user_data, name, bytes) in [
            ("[settings.kernel.sysctl]\n'vm/nr_hugepages' = '512'", "hugepages-2Mi", 1 << 30),
            ("[settings.boot.kernel-parameters]\nhugepagesz = ['1G']\nhugepages = ['4']", "hugepages-1Gi", 4_i64 << 30),
        ] {
            let read = UserData::of(&class("Bottlerocket", json!({}), user_data));
            assert_eq!(read.huge_pages, Resources::from_iter([(name, bytes)]));
        }
    }
}
