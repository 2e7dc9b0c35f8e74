//! Metrics, alerts and the dashboard, under a real Prometheus.

use std::process::Command;

use tenon_testbed::{
    Boot, Driver, Fault, Object, Port, Process, TestBed, Value, documents, eventually, http_get, json, run, tool,
};

use crate::chart::{of_kind, template};
use crate::manifests::{claim_pod, gpu_pod, pool};
use crate::{project_file, project_path, setup};

const ALERTS: &str = "charts/tenon/monitoring/alerts.yaml";

struct Prometheus {
    _process: Process,
    port: Port,
}

impl Prometheus {
    fn scrape(bed: &TestBed) -> Self {
        let (port, config) = (Port::reserve(), bed.folder().join("prometheus.yaml"));
        let target = format!("127.0.0.1:{}", bed.controller.metrics_port());
        // As the Prometheus Operator would set it up from the chart's ServiceMonitor.
        let objects = documents(&template("serviceMonitor.enabled=true").success());
        let rule = &of_kind(&objects, "ServiceMonitor")["spec"]["endpoints"][0]["metricRelabelings"][0];
        let rule =
            json!({"source_labels": rule["sourceLabels"], "regex": rule["regex"], "target_label": rule["targetLabel"]});
        let job = json!({
            "job_name": "tenon", "scrape_interval": "1s", "metric_relabel_configs": [rule],
            "static_configs": [{"targets": [target], "labels": {"namespace": "kube-system"}}],
        });
        std::fs::write(&config, json!({"scrape_configs": [job], "rule_files": [project_path(ALERTS)]}).to_string())
            .unwrap();
        let mut command = Command::new(tool("prometheus"));
        command.arg("--config.file").arg(config).arg("--storage.tsdb.path").arg(bed.folder().join("prometheus"));
        command.arg(format!("--web.listen-address=127.0.0.1:{}", port.number));
        Self { _process: Process::spawn(&command, &bed.folder().join("prometheus.log")), port }
    }

    /// `None` if the query is refused.
    async fn query(&self, expression: &str) -> Option<Vec<Value>> {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let reply = http_get(&format!("{}/api/v1/query?query={encoded}", self.port.url())).await?;
        Some(serde_json::from_str::<Value>(&reply).unwrap().items("/data/result").to_vec())
    }

    async fn wait_data(&self, expression: &str) -> Vec<Value> {
        let data = async || self.query(expression).await.filter(|series| !series.is_empty());
        eventually(&format!("{expression} has data"), data).await
    }
}

fn metric_names(expression: &str) -> impl Iterator<Item = &str> {
    let words = expression.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    words.filter(|word| word.starts_with("karpenter_") || word.starts_with("tenon_"))
}

/// Leaves one busy node, and a trace of each way in which things go wrong.
async fn make_history(bed: &TestBed) {
    bed.aws.sell_out("*", "us-east-1a");
    bed.nodes.boot_with(|instance| Boot { never_joins: instance.pool() == "broken", ..Boot::default() });
    let (mut working, mut broken) = (pool("gpu", &["g4dn"]), pool("broken", &["g5"]));
    working["spec"]["limits"] = json!({"cpu": "100"});
    broken["metadata"]["annotations"] = json!({"tenon.sh/registration-timeout": "3s"});
    broken["spec"]["weight"] = json!(10);
    bed.apply_all(&[working, broken]).await;
    bed.wait("nodepool", "broken", |pool| pool.is("Ready")).await;
    bed.aws.fail("CreateFleet", Fault::Error("InvalidParameterValue"), 1);
    bed.apply_all(&[claim_pod("job", "one-gpu"), gpu_pod("huge", 16)]).await;
    assert_eq!(bed.wait_bound("job").await.label("karpenter.sh/nodepool"), "gpu");
}

#[tokio::test]
async fn prometheus_finds_data_for_every_panel_and_alert_and_series_go_with_their_objects() {
    let bed = setup().driver(Driver::NvidiaDra).start().await;
    let prometheus = Prometheus::scrape(&bed);
    make_history(&bed).await;

    let dashboard: Value = serde_json::from_str(&project_file("charts/tenon/monitoring/dashboard.json")).unwrap();
    for target in dashboard.items("/panels").iter().flat_map(|panel| panel.items("/targets")) {
        let expression = target.text("/expr").replace("$job", "tenon").replace("$__range:$__interval", "10m:1s");
        prometheus.wait_data(&expression).await;
    }
    for rule in documents(&project_file(ALERTS))[0].items("/groups/0/rules") {
        assert!(prometheus.query(rule.text("/expr")).await.is_some(), "{rule}");
        // The device tests show that this one appears, when a node is not as predicted.
        for name in metric_names(rule.text("/expr")).filter(|name| *name != "tenon_prediction_differences") {
            prometheus.wait_data(name).await;
        }
    }
    prometheus.wait_data(r#"tenon_nodepool_price_per_hour{nodepool="gpu"} == 0.526"#).await;
    prometheus.wait_data(r#"tenon_nodepool_idle_gpus{nodepool="gpu"} == 0"#).await;

    for expression in [
        r#"abs(rate(tenon_cost_dollars_total{nodepool="gpu", namespace="default"}[5s]) * 3600 - 0.526) < 0.05"#,
        r#"tenon_cost_dollars_total{nodepool="broken", namespace=""} > 0"#,
        r#"tenon_gpu_hours_total{nodepool="gpu", namespace="default", model="t4"} > 0"#,
        r#"karpenter_build_info{goversion=~"rust1.+", commit!=""}"#,
        r#"karpenter_scheduler_queue_depth{scheduling_id!=""}"#,
        r#"karpenter_cloudprovider_instance_type_cpu_cores{instance_type="g4dn.xlarge"} == 4"#,
        r#"karpenter_cloudprovider_instance_type_memory_bytes{instance_type="g4dn.xlarge"} == 16 * 2^30"#,
        "count(karpenter_cloudprovider_batcher_batch_size_count) == 4",
        r#"controller_runtime_reconcile_total{controller="provisioner", result="success"}"#,
        r#"controller_runtime_reconcile_errors_total{controller="launch"} >= 1"#,
        r#"workqueue_adds_total{name="launch"} > workqueue_retries_total{name="launch"}"#,
        r#"client_go_request_total{method="POST", code="201"}"#,
        r#"client_go_request_duration_seconds_count{verb="PATCH", kind="NodeClaim", subresource="status"}"#,
        r#"aws_sdk_go_request_total{service="EC2", action="CreateFleet", code="400"} == 1"#,
        r#"aws_sdk_go_request_attempt_total{action="CreateFleet", code="200"}"#,
    ] {
        prometheus.wait_data(expression).await;
    }
    bed.patch("ec2nodeclass", "default", json!({"spec": {"securityGroupSelectorTerms": [{"id": "sg-none"}]}})).await;
    bed.wait_event("default", "SecurityGroupsReady: went from True to False: SecurityGroupsNotFound").await;

    let manual = project_file("docs/metrics.md");
    for family in bed.controller.metrics().await.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = family.split(' ').next().unwrap();
        let name = name.strip_prefix("operator_").and_then(|rest| rest.split_once('_')).map_or(name, |(_, rest)| rest);
        let name = name.trim_start_matches("status_condition");
        assert!(manual.contains(name), "docs/metrics.md lacks {name}");
    }

    bed.delete("pod", "job").await;
    prometheus.wait_data(r#"tenon_nodepool_idle_gpus{nodepool="gpu"} == 1"#).await;
    prometheus.wait_data(r#"tenon_node_idle_price_per_hour{nodepool="gpu"} == 0.526"#).await;
    prometheus.wait_data(r#"absent(karpenter_pods_state{name="job"})"#).await;
    bed.delete("nodepool", "gpu").await;
    prometheus.wait_data("operator_node_termination_current_time_seconds").await;
    prometheus.wait_data("operator_node_termination_duration_seconds_sum > 1").await;
    for gauge in ["karpenter_nodes_allocatable", "karpenter_nodepools_usage", "tenon_nodepool_gpus"] {
        prometheus.wait_data(&format!(r#"absent({gauge}{{nodepool="gpu"}}) and on () up == 1"#)).await;
    }
}

#[test]
fn each_alert_fires_when_it_should_and_not_before() {
    run(Command::new(tool("promtool")).args(["test", "rules"]).arg(project_path("tests/e2e/alerts.yaml"))).success();
}
