use tenon_model::Resources;
use tenon_model::device::Partitioning;

use super::bottlerocket::BuiltIn;
use super::nvidia::Layout;
use super::*;
use crate::Catalog;

fn facts(name: &str) -> InstanceFacts {
    (**Catalog::builtin().facts(name).unwrap()).clone()
}

fn class(rest: &str) -> EC2NodeClassSpec {
    let base = "role: node, subnetSelectorTerms: [{id: subnet-1}], securityGroupSelectorTerms: [{id: sg-1}]";
    serde_saphyr::from_str(&format!("{{{base}, {rest}}}")).unwrap()
}

fn plain_class() -> EC2NodeClassSpec {
    class("amiSelectorTerms: [{alias: al2023@latest}]")
}

fn cut(name: &str, partitioning: Partitioning) -> Result<ResourceSliceTemplate, String> {
    let (facts, setup) = (facts(name), GpuSetup { partitioning: Some(partitioning), ..GpuSetup::default() });
    Layout::of(&facts, &setup).map(|layout| layout.unwrap().slice())
}

fn fixed(profiles: &[(&str, u32)]) -> Partitioning {
    Partitioning::Static {
        profiles: profiles.iter().map(|(name, count)| ((*name).to_owned(), *count)).collect(),
        mixed: true,
    }
}

#[test]
fn gpus_have_the_memory_that_the_driver_publishes_and_not_what_is_sold() {
    for (name, count, product, memory) in [
        ("g4dn.12xlarge", 4, "Tesla T4", "15Gi"),
        ("g5g.metal", 2, "NVIDIA T4G", "16Gi"),
        ("g5.16xlarge", 1, "NVIDIA A10G", "23028Mi"),
        ("g6.48xlarge", 8, "NVIDIA L4", "23034Mi"),
        ("g6f.large", 1, "NVIDIA L4-3Q", "3Gi"),
        ("gr6f.4xlarge", 1, "NVIDIA L4-12Q", "12Gi"),
        ("g6e.xlarge", 1, "NVIDIA L40S", "46068Mi"),
        ("p3dn.24xlarge", 8, "Tesla V100-SXM2-32GB", "32Gi"),
        ("p4d.24xlarge", 8, "NVIDIA A100-SXM4-40GB", "40320Mi"),
        ("p4de.24xlarge", 8, "NVIDIA A100-SXM4-80GB", "80Gi"),
        ("p5.4xlarge", 1, "NVIDIA H100 80GB HBM3", "81152Mi"),
        ("p5en.48xlarge", 8, "NVIDIA H200", "140Gi"),
    ] {
        let gpus = &slices(&facts(name), &plain_class())[0].devices;
        let seen =
            (gpus.len(), gpus[0].attributes["productName"].to_string(), gpus[0].capacity["memory"].value.to_string());
        assert_eq!(seen, (count, product.to_owned(), memory.to_owned()), "{name}");
    }
}

#[test]
fn a_new_gpu_model_is_predicted_with_unknown_attributes() {
    let mut facts = facts("g6.12xlarge");
    facts.gpus.as_mut().unwrap().name = "Z9".to_owned();
    let gpus = &slices(&facts, &plain_class())[0].devices;
    assert_eq!((gpus.len(), &gpus[0].attributes["type"]), (4, &"gpu".into()));
    assert!(matches!(gpus[0].attributes["productName"], Attribute::Unknown(_)));
}

#[test]
fn efas_share_roots_with_gpus_as_the_machines_are_wired() {
    for (name, gpus_on_root, efas_on_root) in [
        ("p4d.24xlarge", 2, 1),
        ("p5.48xlarge", 1, 4),
        ("p5.4xlarge", 1, 1),
        ("p5en.48xlarge", 2, 4),
        ("p6-b200.48xlarge", 2, 2),
        ("p6-b300.48xlarge", 1, 2),
        ("g5.48xlarge", 8, 1),
        ("g4dn.metal", 2, 0),
        ("g6e.48xlarge", 1, 0),
    ] {
        let all = slices(&facts(name), &plain_class());
        for gpu in &all[0].devices {
            let beside = |slice: &ResourceSliceTemplate| {
                slice.devices.iter().filter(|other| other.attributes[pcie::ROOT] == gpu.attributes[pcie::ROOT]).count()
            };
            assert_eq!((beside(&all[0]), beside(&all[2])), (gpus_on_root, efas_on_root), "{name}");
        }
    }
}

#[test]
fn a_class_that_lists_interfaces_gets_only_those_efas() {
    let listed = class(
        "amiSelectorTerms: [{alias: al2023@latest}], networkInterfaces: [
          {networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}, {networkCardIndex: 4, deviceIndex: 0, interfaceType: efa-only}]",
    );
    let attached = efa(&facts("p5.48xlarge"), &listed).unwrap().devices;
    assert_eq!((attached.len(), &attached[0].attributes[pcie::ROOT]), (1, &pcie::gpu_root(&facts("p5.48xlarge"), 1)));
}

#[test]
fn dynamic_mig_offers_every_placement_and_on_hopper_the_whole_gpu_too() {
    let count = |name| cut(name, Partitioning::Dynamic).map(|slice| (slice.devices.len(), slice.shared_counters.len()));
    assert_eq!(count("p5.48xlarge"), Ok((8 * 26, 8)));
    assert_eq!(count("p4d.24xlarge"), Ok((8 * 25, 8)));
    assert_eq!(count("g6.12xlarge"), Ok((4, 0)));
    assert!(count("g7e.2xlarge").unwrap_err().contains("not known"));
}

#[test]
fn static_partitions_must_fit_one_gpu() {
    let names = |profiles| {
        cut("p5.4xlarge", fixed(profiles)).map(|slice| slice.devices.iter().map(|d| d.name.clone()).collect::<Vec<_>>())
    };
    assert_eq!(
        names(&[("3g.40gb", 1), ("2g.20gb", 2)]).unwrap(),
        ["gpu-0-mig-3g40gb-9-4", "gpu-0-mig-2g20gb-14-0", "gpu-0-mig-2g20gb-14-2"]
    );
    assert!(names(&[("4g.40gb", 1), ("2g.20gb", 2)]).unwrap_err().contains("no room"));
    assert!(names(&[("1g.10gb+me", 2)]).unwrap_err().contains("no room"));
    assert!(names(&[("1g.5gb", 1)]).unwrap_err().contains("has no MIG profile 1g.5gb"));
}

#[test]
fn bottlerockets_settings_decide_what_its_plugin_advertises() {
    let slicing = "device-sharing-strategy = 'time-slicing'";
    let mig = "device-partitioning-strategy = 'mig'\nmig.profile = {'a100.40gb' = '2g.10gb', 'h100.80gb' = '4'}";
    for (settings, name, resource, count) in [
        (String::new(), "g6.12xlarge", "nvidia.com/gpu", 4),
        (slicing.to_owned(), "g6.12xlarge", "nvidia.com/gpu.shared", 8),
        (
            format!("{slicing}\ntime-slicing = {{replicas = 4, rename-by-default = false}}"),
            "g6.xlarge",
            "nvidia.com/gpu",
            4,
        ),
        ("time-slicing.replicas = 4".to_owned(), "g6.xlarge", "nvidia.com/gpu", 1),
        ("device-sharing-strategy = 'mps'\nmps.replicas = 3".to_owned(), "g6.xlarge", "nvidia.com/gpu.shared", 3),
        (mig.to_owned(), "p4d.24xlarge", "nvidia.com/gpu", 24),
        (mig.to_owned(), "p5.4xlarge", "nvidia.com/gpu", 4),
        (mig.to_owned(), "p4de.24xlarge", "nvidia.com/gpu", 8),
        (format!("{mig}\n{slicing}"), "p5.4xlarge", "nvidia.com/gpu.shared", 8),
    ] {
        let user_data = Some(format!("[settings.kubelet-device-plugins.nvidia]\n{settings}"));
        let built_in =
            BuiltIn::of(&EC2NodeClassSpec { user_data, ..class("amiSelectorTerms: [{alias: bottlerocket@latest}]") });
        let facts = facts(name);
        let advertised = Layout::of(&facts, &built_in.unwrap().unwrap().setup(&facts)).unwrap().unwrap().resources();
        assert_eq!(advertised, Resources::from_iter([(resource, count)]), "{name}: {settings}");
    }
}

#[test]
fn an_old_bottlerocket_cannot_turn_its_plugin_off() {
    for (version, plugin) in [("latest", false), ("v1.63.0", false), ("v1.62.1", true)] {
        let user_data = Some("settings.kubelet-device-plugins.nvidia.enabled = false".to_owned());
        let spec =
            EC2NodeClassSpec { user_data, ..class(&format!("amiSelectorTerms: [{{alias: bottlerocket@{version}}}]")) };
        assert_eq!(BuiltIn::of(&spec).unwrap().unwrap().plugin, plugin, "{version}");
    }
}
