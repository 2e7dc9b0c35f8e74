use std::process::Command;

use proptest::prelude::*;
use serde_json::{Value, json};
use tenon_model::Effect;

use super::{mime::Part, *};

fn cluster(name: &str) -> Cluster {
    let (endpoint, ca_bundle, service_cidr) = ("https://api".into(), "Q0E=".into(), "10.100.0.0/16".into());
    Cluster { name: name.into(), endpoint, ca_bundle, service_cidr, dns: None }
}

fn boot<'a>(cluster: &'a Cluster, custom: &'a str) -> Boot<'a> {
    let kubelet = Kubelet { max_pods: Some(IntOrString::Int(29)), ..Kubelet::default() };
    Boot { cluster, custom, kubelet, labels: Labels::new(), taints: &[], raid0: false, release: None }
}

fn parts(boot: &Boot, family: AmiFamily) -> Vec<Part> {
    mime::split(&boot.render(family).unwrap(), |_| "not MIME").unwrap()
}

fn node_config(boot: &Boot) -> Value {
    serde_saphyr::from_str::<Value>(&parts(boot, AmiFamily::AL2023).pop().unwrap().body).unwrap()["spec"].take()
}

fn toml_settings(boot: &Boot) -> Value {
    toml::from_str::<Value>(&boot.render(AmiFamily::Bottlerocket).unwrap()).unwrap()["settings"].take()
}

/// What a real shell hands to the bootstrap script.
fn bootstrap_arguments(boot: &Boot) -> Vec<String> {
    let script = parts(boot, AmiFamily::AL2).pop().unwrap().body.replacen("/etc/eks/bootstrap.sh", r"printf '%s\0'", 1);
    let output = Command::new("sh").arg("-c").arg(script).env_clear().output().unwrap();
    String::from_utf8(output.stdout).unwrap().split_terminator('\0').map(str::to_owned).collect()
}

#[test]
fn bare_user_data_gets_the_type_that_it_looks_like() {
    for (custom, content_type) in [
        ("#!/bin/bash\necho note: hello", "text/x-shellscript"),
        ("yum install -y htop", "text/x-shellscript"),
        ("#cloud-config\npackages: [htop]", "text/cloud-config"),
        ("apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig", "application/node.eks.aws"),
    ] {
        let parts = parts(&boot(&cluster("c"), custom), AmiFamily::AL2023);
        assert_eq!((parts.len(), parts[0].body.as_str()), (2, custom));
        assert!(parts[0].headers.contains(content_type), "{custom}: {}", parts[0].headers);
    }
}

#[test]
fn a_users_mime_parts_keep_their_order_and_headers() {
    let custom = "MIME-Version: 1.0\r\nContent-Type: multipart/mixed;\r\n boundary=\"B\"\r\n\r\n--B\r\nContent-Type: a/b\r\n\
                  Content-Transfer-Encoding: base64\r\n\r\nb25l\r\n--B\r\nContent-Type: c/d\r\n\r\n--//\r\n--B--\r\n";
    let parts = parts(&boot(&cluster("c"), custom), AmiFamily::AL2);
    assert_eq!(parts[0], Part::new("a/b\nContent-Transfer-Encoding: base64", "b25l"));
    assert_eq!(parts[1], Part::new("c/d", "--//"));
    assert!(parts[2].body.contains("bootstrap.sh"));
}

#[test]
fn kubelet_settings_reach_every_family() {
    let cluster = cluster("c");
    let settings = json!({
        "maxPods": 29, "clusterDNS": ["fd00::a"], "evictionHard": {"memory.available": "5%"},
        "imageGCHighThresholdPercent": 80, "cpuCFSQuota": false,
    });
    let boot = Boot { kubelet: serde_json::from_value(settings.clone()).unwrap(), raid0: true, ..boot(&cluster, "") };

    let mut spec = node_config(&boot);
    spec["kubelet"]["config"].as_object_mut().unwrap().remove("registerWithTaints");
    assert_eq!(
        (&spec["kubelet"]["config"], &spec["instance"]["localStorage"]["strategy"]),
        (&settings, &json!("RAID0"))
    );

    let flags =
        r#"--eviction-hard="memory.available<5%" --max-pods=29 --image-gc-high-threshold=80 --cpu-cfs-quota=false"#;
    let expected = ["--ip-family", "ipv6", "--dns-cluster-ip", "fd00::a", "--use-max-pods", "false"];
    let expected = [&expected[..], &["--kubelet-extra-args", flags, "--local-disks", "raid0"]].concat();
    assert_eq!(bootstrap_arguments(&boot)[5..], expected);

    let toml = toml_settings(&boot);
    assert_eq!(toml["kubernetes"]["eviction-hard"], settings["evictionHard"]);
    assert_eq!(toml["kubernetes"]["image-gc-high-threshold-percent"], "80");
    assert_eq!(toml["bootstrap-commands"]["000-mount-instance-storage"]["commands"][1][3], "--dirs");
    let recent = toml_settings(&Boot { release: Some("v1.46.0"), ..boot });
    assert_eq!(recent["bootstrap-commands"]["000-mount-instance-storage"]["commands"][1][3], Value::Null);
}

#[test]
fn bottlerocket_keeps_the_users_settings_but_those_that_join_the_cluster() {
    let custom = "[settings.kubernetes]\nmax-pods = 1\nlog-level = 3\nnode-labels = {a = 'user', b = 'user'}\n\
                  [settings.kubelet-device-plugins.nvidia]\nenabled = false";
    let cluster = cluster("c");
    let settings = toml_settings(&Boot { labels: [("a".into(), "pool".into())].into(), ..boot(&cluster, custom) });
    assert_eq!(settings["kubernetes"]["node-labels"], json!({"a": "pool", "b": "user"}));
    assert_eq!((&settings["kubernetes"]["max-pods"], &settings["kubernetes"]["log-level"]), (&json!(29), &json!(3)));
    assert_eq!(settings["kubelet-device-plugins"]["nvidia"]["enabled"], false);
}

#[test]
fn what_cannot_boot_is_refused_with_its_reason() {
    let (cluster, largest) = (cluster("c"), "x".repeat(MOST_BYTES));
    let further = || Boot {
        kubelet: serde_json::from_value(json!({"cpuManagerPolicy": "static"})).unwrap(),
        ..boot(&cluster, "")
    };
    for (boot, family, expected) in [
        (boot(&cluster, &largest), AmiFamily::Custom, None),
        (boot(&cluster, &largest), AmiFamily::AL2023, Some("UserDataSizeLimitExceeded")),
        (boot(&cluster, "#!/bin/sh\necho"), AmiFamily::Bottlerocket, Some("InvalidUserData")),
        (boot(&cluster, "settings = 1"), AmiFamily::Bottlerocket, Some("InvalidUserData")),
        (boot(&cluster, "Content-Type: multipart/mixed; boundary=B\n\nx"), AmiFamily::AL2, Some("InvalidUserData")),
        (further(), AmiFamily::AL2023, None),
        (further(), AmiFamily::Bottlerocket, Some("UnsupportedKubeletConfiguration")),
        (boot(&cluster, ""), AmiFamily::Windows2022, Some("WindowsNotSupported")),
    ] {
        assert_eq!(boot.render(family).err().map(|fault| CloudError::from(fault).reason), expected, "{family}");
    }
}

#[test]
fn the_kubelet_is_given_no_label_that_it_would_refuse() {
    assert!(["team", "karpenter.sh/nodepool", "notk8s.io/a", "x-k8s.io/a"].into_iter().all(kubelet_may_set));
    assert!(!["node-role.kubernetes.io/gpu", "kubernetes.io/os", "a.k8s.io/b"].into_iter().any(kubelet_may_set));
}

/// Rich in what shells, YAML and TOML give a meaning to.
const TEXT: &str = r#"(['"`$\\#:;&|<>(){}\[\]*,= \n\t\u{7f}\u{85}\u{2028}é😀]|--//|on|null|0644|[xyz])*"#;
const LABEL: &str = "(on|no|null|0644|1e3|[a-z0-9][a-z0-9._-]{0,8})";

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn names_labels_and_taints_parse_back_as_they_were(name in TEXT, key in LABEL, value in LABEL) {
        let (cluster, taints) = (cluster(&name), [Taint::new(&key, &value, Effect::NoSchedule)]);
        let boot = Boot { labels: [(key.clone(), value.clone())].into(), taints: &taints, ..boot(&cluster, "") };
        let label_flag = format!("--node-labels=\"{key}={value}\"");

        let spec = node_config(&boot);
        prop_assert_eq!(&spec["cluster"]["name"], &json!(name));
        prop_assert_eq!(&spec["kubelet"]["flags"], &json!([label_flag]));
        let registered = json!([{"key": key, "value": value, "effect": "NoSchedule"}]);
        prop_assert_eq!(&spec["kubelet"]["config"]["registerWithTaints"], &registered);

        let arguments = bootstrap_arguments(&boot);
        let flags = format!("{label_flag} --register-with-taints=\"{key}={value}:NoSchedule\" --max-pods=29");
        prop_assert_eq!((&arguments[0], arguments.last()), (&name, Some(&flags)));

        let kubernetes = &toml_settings(&boot)["kubernetes"];
        prop_assert_eq!(&kubernetes["cluster-name"], &json!(name));
        prop_assert_eq!(&kubernetes["node-labels"], &json!({&key: value}));
        prop_assert_eq!(&kubernetes["node-taints"], &json!({&key: [format!("{value}:NoSchedule")]}));
    }

    #[test]
    fn a_label_that_could_break_out_of_a_flag_is_refused(text in TEXT, special in r#"['"`$\\, =\n]"#) {
        let (cluster, value) = (cluster("c"), text + &special);
        let boot = Boot { labels: [("k".into(), value.clone())].into(), ..boot(&cluster, "") };
        prop_assert_eq!(boot.render(AmiFamily::AL2023), Err(Fault::NotPlain(value.clone())));
        prop_assert_eq!(boot.render(AmiFamily::AL2), Err(Fault::NotPlain(value.clone())));
        prop_assert_eq!(&toml_settings(&boot)["kubernetes"]["node-labels"]["k"], &json!(value));
    }

    #[test]
    fn a_users_script_comes_through_whole(text in TEXT) {
        let script = format!("#!/bin/sh\n{text}");
        prop_assert_eq!(&parts(&boot(&cluster("c"), &script), AmiFamily::AL2023)[0].body, &script);
    }
}
