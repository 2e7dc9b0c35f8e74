use k8s_openapi::api::resource::v1 as k8s;
use serde::de::DeserializeOwned;

use super::*;

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_saphyr::from_str(text).unwrap()
}

fn profile(spec: &str) -> DeviceProfile {
    let text = format!("{{apiVersion: tenon.sh/v1alpha1, kind: DeviceProfile, metadata: {{name: p}}, spec: {spec}}}");
    DeviceProfile::try_from(&yaml::<tenon_api::DeviceProfile>(&text)).unwrap()
}

#[test]
fn taint_rules_read_alike_in_every_version() {
    for version in ["v1alpha3", "v1beta2", "v1"] {
        let raw: AnyDeviceTaintRule = yaml(&format!(
            "{{apiVersion: resource.k8s.io/{version}, kind: DeviceTaintRule, metadata: {{name: r}},
              spec: {{deviceSelector: {{driver: d, deviceClassName: c}}, taint: {{key: k, effect: NoExecute}}}}}}"
        ));
        let rule = DeviceTaintRule::try_from(&raw).unwrap();
        assert_eq!((rule.driver.as_deref(), rule.class.as_deref(), rule.pool), (Some("d"), Some("c"), None));
        assert_eq!(rule.taint.to_string(), "k:NoExecute");
    }
}

#[test]
fn the_newest_class_serves_a_resource_and_then_the_first_by_name() {
    let mut state = DeviceState::default();
    for (name, second) in [("a", 1), ("b", 2), ("c", 2)] {
        let created = jiff::Timestamp::from_second(second).ok();
        let class =
            DeviceClass { name: name.into(), created, selectors: vec![], extended_resource: Some("x/y".into()) };
        state.classes.insert(name.into(), Arc::new(class));
    }
    let served = |resource| state.class_for_resource(resource).map(|class| class.name.as_str());
    assert_eq!(served("x/y"), Some("b"));
    assert_eq!(served("deviceclass.resource.kubernetes.io/a"), Some("a"));
    assert_eq!(served("x/z"), None);
}

#[test]
fn a_claim_that_the_api_server_refuses_names_its_field() {
    for (devices, field) in [
        ("{requests: [{name: a}]}", "spec.devices.requests[0]"),
        ("{requests: [{name: a, exactly: {deviceClassName: c, count: -1}}]}", "requests[0].exactly.count"),
        ("{requests: [{name: a, exactly: {deviceClassName: c, allocationMode: Any}}]}", "exactly.allocationMode"),
        ("{requests: [{name: a, exactly: {deviceClassName: c, capacity: {requests: {m: 2GB}}}}]}", "requests[m]"),
        ("{constraints: [{matchAttribute: bare}]}", "constraints[0]"),
        ("{constraints: [{matchAttribute: d/a, requests: [b]}]}", "constraints[0].requests[0]"),
    ] {
        let raw: k8s::ResourceClaim = yaml(&format!("{{metadata: {{name: c}}, spec: {{devices: {devices}}}}}"));
        let error = ResourceClaim::try_from(&raw).unwrap_err();
        assert!(error.field.ends_with(field), "{devices}: {error}");
    }
}

#[test]
fn a_slice_selects_nodes_in_exactly_one_way() {
    for (rest, valid) in [
        ("nodeName: n1", true),
        ("perDeviceNodeSelection: true, devices: [{name: a, allNodes: true}]", true),
        ("devices: []", false),
        ("nodeName: n1, allNodes: true", false),
        ("perDeviceNodeSelection: true, devices: [{name: a}]", false),
        ("nodeName: n1, devices: [{name: a, nodeName: n1}]", false),
    ] {
        let text = format!("{{spec: {{driver: d, pool: {{name: p, resourceSliceCount: 1}}, {rest}}}}}");
        assert_eq!(ResourceSlice::try_from(&yaml::<k8s::ResourceSlice>(&text)).is_ok(), valid, "{rest}");
    }
}

#[test]
fn a_profile_that_cannot_be_true_says_why_and_describes_nothing() {
    for (spec, cause) in [
        ("{gpu: {timeSlicing: {replicas: 2}, mps: {replicas: 2}}}", "exclude each other"),
        ("{gpu: {servedBy: DRA, timeSlicing: {replicas: 2}}}", "only under the device plugin"),
        ("{gpu: {servedBy: DevicePlugin, mig: {mode: Dynamic}}}", "need servedBy DRA"),
        ("{gpu: {mig: {}}}", "required in the static mode"),
        ("{resources: {memory: 1}}", "no extended resource"),
        ("{overrides: [{driver: d, attributes: {v: {version: '1.2'}}}]}", "no semantic version"),
        ("{slices: [{driver: d, devices: [{name: a}]}, {driver: d, devices: [{name: a}]}]}", "used twice"),
        (
            "{slices: [{driver: d, devices: [{name: a, consumesCounters: [{counterSet: s, counters: {c: {value: 1}}}]}]}]}",
            "unknown counter s/c",
        ),
    ] {
        let profile = profile(spec);
        assert!(profile.problem.as_ref().is_some_and(|problem| problem.to_string().contains(cause)), "{profile:?}");
        assert!(!profile.describes(&crate::Labels::new()));
    }
}

#[test]
fn a_counted_profile_device_stands_for_numbered_copies() {
    let profile = profile("{slices: [{driver: d, devices: [{name: fpga, count: 2, capacity: {m: {value: 4}}}]}]}");
    let names: Vec<_> = profile.slices[0].devices.iter().map(|device| device.name.as_str()).collect();
    assert_eq!(names, ["fpga-0", "fpga-1"]);
}
