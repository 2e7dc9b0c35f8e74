//! However a file is spelled or saved, it gives the clean file's result.

use tenon_manifest::Loader;

use crate::{POD, load, pods};

const JSON: &str = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "job", "annotations": {"a": "\ud83d\ude00\/"}},
	"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": 1, "memory": "2Gi"}}}]}}"#;

fn as_item(object: &str) -> String {
    format!("- {}\n", object.trim_end().replace('\n', "\n  "))
}

#[test]
fn spellings_of_one_pod_agree() {
    let requests = "requests:\n        cpu: '1'\n        memory: 2Gi";
    let untyped = POD.replace("apiVersion: v1\nkind: Pod\n", "");
    for (case, text) in [
        ("CRLF", POD.replace('\n', "\r\n")),
        ("byte order marks", format!("\u{feff}# joined\n---\n\u{feff}{POD}")),
        ("empty documents", format!("---\n# nothing\n---\n{{}}\n---\n{POD}---\n...\n")),
        ("bare numbers", POD.replace("'1'", "1.0").replace("2Gi", "2_147_483_648")),
        ("an exponent", POD.replace("'1'", "1000e-3")),
        ("nulls", POD.replace("  name: job\n", "  name: job\n  creationTimestamp: null\n  labels:\n") + "status: {}\n"),
        ("an octal mode", format!("{POD}  volumes: [{{name: v, secret: {{secretName: s, defaultMode: 0644}}}}]\n")),
        ("words of YAML 1.1", POD.replace("name: main", "name: no") + "  hostNetwork: no\n"),
        ("merge keys", POD.replace(requests, "requests: {<<: [{cpu: 1}, {cpu: 9, memory: 1}], memory: 2Gi}")),
        ("an alias", format!("x-size: &size {{cpu: 1, memory: 2Gi}}\n{}", POD.replace(requests, "requests: *size"))),
        ("kubectl's List", format!("apiVersion: v1\nitems:\n{}kind: List\nmetadata: {{}}\n", as_item(POD))),
        ("a PodList", format!("kind: PodList\napiVersion: v1\nitems:\n{}", as_item(&untyped))),
        ("a PodList, kind last", format!("apiVersion: v1\nitems:\n{}kind: PodList\n", as_item(&untyped))),
        ("nested Lists", format!(r#"{{"kind": "List", "items": [{{"kind": "List", "items": [{JSON}]}}]}}"#)),
        ("JSON", JSON.to_owned()),
        ("a JSON array", format!("[{JSON}]")),
        ("a JSON stream", format!(r#"{{"apiVersion":"v1","kind":"Secret"}}{JSON}"#)),
        ("other kinds", format!("apiVersion: other.example/v1\nkind: Pod\nspec: 7\n---\n{POD}")),
    ] {
        let loaded = load(&text);
        assert_eq!(pods(&loaded), pods(&load(POD)), "{case}");
        assert_eq!(loaded.warnings, [], "{case}");
    }
}

#[test]
fn utf16_is_read_in_either_byte_order_with_or_without_a_mark() {
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        for mark in ["\u{feff}", ""] {
            let bytes: Vec<u8> = format!("{mark}{POD}# größe\r\n").encode_utf16().flat_map(unit).collect();
            let mut loader = Loader::default();
            loader.read("pod.yaml", bytes.as_slice()).unwrap();
            assert_eq!(pods(&loader.finish().unwrap()), pods(&load(POD)));
        }
    }
}

#[test]
fn device_objects_of_v1beta1_equal_those_of_v1() {
    let objects = |version: &str, request: &str, device: &str| {
        let loaded = load(&format!(
            "{{apiVersion: resource.k8s.io/{version}, kind: ResourceClaimTemplate, metadata: {{name: t}},
               spec: {{spec: {{devices: {{requests: [{{name: gpu, {request}}}]}}}}}}}}\n---
             {{apiVersion: resource.k8s.io/{version}, kind: ResourceSlice, metadata: {{name: s}},
               spec: {{driver: d.example, nodeName: a, pool: {{name: a, generation: 1, resourceSliceCount: 1}},
                       devices: [{{name: gpu-0, {device}}}]}}}}"
        ));
        assert_eq!(loaded.warnings, []);
        format!("{:?}", loaded.snapshot.devices)
    };
    let (request, device) = ("deviceClassName: gpu, count: 2", "attributes: {model: {string: L4}}");
    let current = objects("v1", &format!("exactly: {{{request}}}"), device);
    assert!(current.contains("L4"));
    assert_eq!(objects("v1beta1", request, &format!("basic: {{{device}}}")), current);
}
