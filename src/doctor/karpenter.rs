//! Checks for a cluster that comes from Karpenter, or may go back to it.

use std::collections::BTreeMap;

use itertools::Itertools;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use serde_json::json;
use tenon_api::{duration, ec2nodeclass::Ami, keys};
use tenon_catalog::image_for;
use tenon_model::{NodeClaim, NodeClass, Snapshot};

use super::Finding;
use crate::{live::main_container, output::words};

const SUBJECT: &str = "Karpenter";
const LEASE: &str = "karpenter-leader-election";

/// What both controllers read: the variable or feature gate, its chart value under `settings`, and Karpenter's default.
const SHARED: &[(&str, Option<&str>, &str)] = &[
    ("CLUSTER_NAME", Some("clusterName"), ""),
    ("CLUSTER_ENDPOINT", Some("clusterEndpoint"), ""),
    ("CLUSTER_CA_BUNDLE", Some("clusterCABundle"), ""),
    ("INTERRUPTION_QUEUE", Some("interruptionQueue"), ""),
    ("ISOLATED_VPC", Some("isolatedVPC"), "false"),
    ("VM_MEMORY_OVERHEAD_PERCENT", Some("vmMemoryOverheadPercent"), "0.075"),
    ("RESERVED_ENIS", Some("reservedENIs"), "0"),
    ("DISABLE_DRY_RUN", Some("disableDryRun"), "false"),
    ("ENABLE_ZONAL_SHIFT", Some("enableZonalShift"), "false"),
    ("AMI_REFRESH_INTERVAL", Some("amiRefreshInterval"), "1m"),
    ("SUBNET_REFRESH_INTERVAL", Some("subnetRefreshInterval"), "1m"),
    ("BATCH_IDLE_DURATION", Some("batchIdleDuration"), "1s"),
    ("BATCH_MAX_DURATION", Some("batchMaxDuration"), "10s"),
    ("PREFERENCE_POLICY", Some("preferencePolicy"), "Respect"),
    ("MIN_VALUES_POLICY", Some("minValuesPolicy"), "Strict"),
    ("DISABLE_CLUSTER_STATE_OBSERVABILITY", Some("disableClusterStateObservability"), "false"),
    ("ReservedCapacity", Some("featureGates.reservedCapacity"), "true"),
    ("NodeRepair", Some("featureGates.nodeRepair"), "false"),
    ("RebootForRepair", Some("featureGates.rebootForRepair"), "false"),
    ("SpotToSpotConsolidation", Some("featureGates.spotToSpotConsolidation"), "false"),
    ("LEADER_ELECTION_NAME", None, LEASE),
    ("LEADER_ELECTION_NAMESPACE", None, ""),
    ("KUBE_CLIENT_QPS", None, "200"),
    ("KUBE_CLIENT_BURST", None, "300"),
    ("SCHEDULER_CONFIG", None, ""),
    ("AWS_REGION", None, ""),
    ("HTTPS_PROXY", None, ""),
    ("NO_PROXY", None, ""),
];

/// What a controller's Deployment shows of its settings.
struct Installation<'a> {
    deployment: &'a Deployment,
    namespace: &'a str,
    /// Variables, and each feature gate under its own name.
    values: BTreeMap<&'a str, &'a str>,
}

/// A setting that someone has changed from Karpenter's default.
struct Choice<'a> {
    name: &'static str,
    chart_value: Option<&'static str>,
    value: &'a str,
}

impl<'a> Installation<'a> {
    fn of(deployment: &'a Deployment) -> Self {
        let variables = main_container(deployment).into_iter().flat_map(|container| container.env.iter().flatten());
        let mut values: BTreeMap<_, _> = variables.filter_map(|it| Some((&*it.name, it.value.as_deref()?))).collect();
        let gates = ["FEATURE_GATES", "AWS_FEATURE_GATES"].map(|name| values.get(name).copied().unwrap_or_default());
        values
            .extend(gates.into_iter().flat_map(|list| list.split(',')).filter_map(|gate| gate.trim().split_once('=')));
        values.retain(|_, value| !value.is_empty());
        Self { deployment, namespace: deployment.metadata.namespace.as_deref().unwrap_or_default(), values }
    }

    /// Karpenter's chart spells out its defaults. Those are nobody's choice, so Tenon's own defaults may replace them.
    fn choices(&self) -> impl Iterator<Item = Choice<'a>> {
        SHARED.iter().filter_map(|&(name, chart_value, default)| {
            let value = *self.values.get(name)?;
            (!is_same(value, default)).then_some(Choice { name, chart_value, value })
        })
    }

    /// `None` if it acts without one.
    fn lease(&self) -> Option<String> {
        let value = |name, default| self.values.get(name).copied().unwrap_or(default);
        let (namespace, name) =
            (value("LEADER_ELECTION_NAMESPACE", self.namespace), value("LEADER_ELECTION_NAME", LEASE));
        is_same(value("DISABLE_LEADER_ELECTION", "false"), "false").then(|| format!("{namespace}/{name}"))
    }

    fn is_running(&self) -> bool {
        self.deployment.spec.replicas != Some(0)
    }

    /// Whether it takes settings from a ConfigMap or a Secret.
    fn has_hidden_settings(&self) -> bool {
        main_container(self.deployment).is_some_and(|container| {
            let mut referring = container.env.iter().flatten().filter(|it| it.value_from.is_some());
            container.env_from.iter().flatten().next().is_some()
                || referring.any(|it| it.name.ends_with("GATES") || SHARED.iter().any(|(name, ..)| *name == it.name))
        })
    }
}

fn is_same(one: &str, other: &str) -> bool {
    one.eq_ignore_ascii_case(other)
        || one.parse::<f64>().is_ok_and(|number| other.parse() == Ok(number))
        || duration::parse(one).is_ok_and(|time| duration::parse(other).is_ok_and(|it| it == time))
}

/// How to install Tenon beside Karpenter or, once it is installed, what differs between the two.
pub(super) fn settings(karpenter: &Deployment, tenon: Option<&Deployment>) -> Vec<Finding> {
    let theirs = Installation::of(karpenter);
    let mut findings = match tenon {
        Some(tenon) => compare(&theirs, &Installation::of(tenon)),
        None => {
            let message = "no Deployment of Tenon was found. This command installs one with Karpenter's settings and \
                           ServiceAccount, and keeps Karpenter's CRDs. Add your image with \
                           `--set controller.image.repository=`, and on Helm 3 leave out `--server-side=false`";
            vec![Finding::warning("Controller", message, install_command(&theirs))]
        }
    };
    if theirs.has_hidden_settings() {
        let message = "it takes settings from a ConfigMap or a Secret, and those were not compared";
        findings.push(Finding::warning(
            SUBJECT,
            message,
            "give Tenon the same, with controller.env or controller.envFrom",
        ));
    }
    if theirs.lease().is_none() && theirs.is_running() {
        let message = "it runs without leader election, so nothing would keep it and Tenon from acting at once";
        findings.push(Finding::fault(SUBJECT, message, "scale Karpenter's Deployment to 0 before Tenon starts"));
    }
    findings
}

fn compare(theirs: &Installation, ours: &Installation) -> Vec<Finding> {
    let release = ours.deployment.labels().get("app.kubernetes.io/instance").map_or("tenon", String::as_str);
    let upgrade = format!("helm upgrade {} charts/tenon -n {} --reuse-values", quoted(release), ours.namespace);
    let differs = |choice: &Choice| ours.values.get(choice.name).is_none_or(|own| !is_same(own, choice.value));
    let report = |choice: Choice| {
        let (name, own) = (choice.chart_value.unwrap_or(choice.name), ours.values.get(choice.name));
        let message = format!("its {name} is {}, and Tenon's is {}", choice.value, own.unwrap_or(&"not set"));
        let by_hand = || format!("set {} in the chart's controller.env", choice.name);
        Finding::warning(SUBJECT, message, choice.flag().map_or_else(by_hand, |flag| format!("{upgrade} {flag}")))
    };
    let mut findings: Vec<_> = theirs.choices().filter(differs).map(report).collect();
    if let Some(lease) = theirs.lease().filter(|lease| theirs.is_running() && Some(lease) != ours.lease().as_ref()) {
        let message = format!("it holds the Lease {lease}, which Tenon does not wait for, so both act at once");
        let fix = "scale one of them to 0, then give Tenon that LEADER_ELECTION_NAMESPACE and LEADER_ELECTION_NAME";
        findings.push(Finding::fault(SUBJECT, message, fix));
    }
    if findings.is_empty() {
        findings.push(Finding::ok(SUBJECT, "Tenon has every setting that was changed from Karpenter's default"));
    }
    findings
}

/// It leaves `takeOver` unset, so Tenon stands by until it is told to switch.
fn install_command(theirs: &Installation) -> String {
    let pod = theirs.deployment.spec.template.spec.as_ref();
    let account = pod.and_then(|pod| pod.service_account_name.as_deref()).unwrap_or("default");
    let further = theirs.choices().filter(|choice| choice.chart_value.is_none());
    let further: Vec<_> = further.map(|choice| json!({"name": choice.name, "value": choice.value})).collect();
    let env =
        (!further.is_empty()).then(|| format!("--set-json {}", quoted(&format!("controller.env={}", json!(further)))));
    let start = [
        format!("helm install tenon charts/tenon -n {} --server-side=false", theirs.namespace),
        format!("--set serviceAccount.create=false --set serviceAccount.name={account}"),
    ];
    start.into_iter().chain(theirs.choices().filter_map(|choice| choice.flag())).chain(env).join(" ")
}

impl Choice<'_> {
    /// Helm's flag for it, if the chart has a value for it.
    fn flag(&self) -> Option<String> {
        let (key, value) = (self.chart_value?, self.value);
        // `--set` splits at commas, and would make a number of a name such as 2024.
        let is_number = value.parse::<u64>().is_ok() && self.name != "RESERVED_ENIS";
        Some(match is_plain(value) && !is_number {
            true => format!("--set settings.{key}={value}"),
            false => format!("--set-json {}", quoted(&format!("settings.{key}={}", json!(value)))),
        })
    }
}

fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:/+=".contains(c))
}

/// One word for a shell.
fn quoted(text: &str) -> String {
    if is_plain(text) { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Where a class selects EKS's standard and NVIDIA images, Karpenter boots every type from the newer of the two.
pub(super) fn hand_back(snapshot: &Snapshot, class: &NodeClass) -> Option<Finding> {
    let images = &class.object.status.as_ref().filter(|_| class.object.spec.alias().is_none())?.amis;
    let is_for_all = |image: &&Ami| image.requirements.iter().all(|required| required.key == keys::ARCH);
    let theirs: Vec<_> = images.iter().filter(is_for_all).cloned().collect();
    let would_drift = |claim: &NodeClaim| {
        let is_booted = |images| image_for(images, claim.labels()).is_some_and(|it| claim.image() == Some(&it.id));
        claim.class_name() == class.name && is_booted(images) && !is_booted(&theirs)
    };
    let count = snapshot.node_claims.values().filter(|claim| would_drift(claim)).count();
    let message = format!(
        "handing back to Karpenter would replace {} for AMIDrift, since it boots GPU types from the standard image too",
        words::counted(count, "GPU node")
    );
    let fix = "before handing back, select the same release by an alias, such as al2023@v20260101";
    (count > 0).then(|| Finding::warning(format!("EC2NodeClass/{}", class.name), message, fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deployment(namespace: &str, variables: &[(&str, &str)]) -> Deployment {
        let env: Vec<_> = variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let pod = json!({"serviceAccountName": "theirs", "containers": [{"name": "controller", "env": env}]});
        let spec = json!({"selector": {}, "template": {"spec": pod}});
        serde_json::from_value(json!({"metadata": {"namespace": namespace}, "spec": spec})).unwrap()
    }

    #[test]
    fn the_install_command_carries_what_was_chosen_and_keeps_text_as_text() {
        let variables = [
            ("CLUSTER_NAME", "2024"),
            ("INTERRUPTION_QUEUE", "it's; a,b"),
            ("RESERVED_ENIS", "1"),
            ("BATCH_MAX_DURATION", "10s"),
            ("FEATURE_GATES", "ReservedCapacity=true,NodeRepair=true,NodeOverlay=false"),
            ("KUBE_CLIENT_QPS", "500"),
        ];
        let expected = [
            "helm install tenon charts/tenon -n ops --server-side=false",
            "--set serviceAccount.create=false --set serviceAccount.name=theirs",
            r#"--set-json 'settings.clusterName="2024"' --set-json 'settings.interruptionQueue="it'\''s; a,b"'"#,
            "--set settings.reservedENIs=1 --set settings.featureGates.nodeRepair=true",
            r#"--set-json 'controller.env=[{"name":"KUBE_CLIENT_QPS","value":"500"}]'"#,
        ];
        assert_eq!(settings(&deployment("ops", &variables), None)[0].fix, Some(expected.join(" ")));
    }

    #[test]
    fn only_differences_that_matter_are_reported() {
        let (none, same): (&[_], _) = (&[], "Tenon has every setting");
        for (theirs, ours, namespace, expected) in [
            (("BATCH_IDLE_DURATION", "1s"), &[("BATCH_IDLE_DURATION", "250ms")][..], "ops", same),
            (("BATCH_MAX_DURATION", "1m"), &[("BATCH_MAX_DURATION", "60s")], "ops", same),
            (("AWS_FEATURE_GATES", "RebootForRepair=true"), &[("FEATURE_GATES", "RebootForRepair=true")], "ops", same),
            (("RESERVED_ENIS", "1"), &[("RESERVED_ENIS", "0")], "ops", "its reservedENIs is 1, and Tenon's is 0"),
            (("AWS_REGION", "eu-west-1"), none, "ops", "its AWS_REGION is eu-west-1, and Tenon's is not set"),
            (("LOG_LEVEL", "debug"), none, "elsewhere", "it holds the Lease ops/karpenter-leader-election"),
            (("DISABLE_LEADER_ELECTION", "true"), none, "ops", "it runs without leader election"),
        ] {
            let last = settings(&deployment("ops", &[theirs]), Some(&deployment(namespace, ours))).pop().unwrap();
            assert!(last.message.starts_with(expected), "{theirs:?}: {}", last.message);
        }
    }
}
