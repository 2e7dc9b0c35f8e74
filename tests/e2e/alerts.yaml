# For `promtool test rules`. Each alert has a case that fires and one that is close and does not.
rule_files: [../../charts/tenon/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'karpenter_cluster_state_synced{job="tenon"}', values: 1x20 stale _x2 1x20 stale _x60}
      - {series: 'karpenter_cluster_state_synced{job="karpenter"}', values: 1x100}
      - {series: tenon_provisioning_stalled, values: 0x9 1x2 0x9 1x80}
      - {series: 'tenon_fruitless_launches_total{nodepool="a",reason="NeverJoined"}', values: _x10 1x90}
      - {series: karpenter_scheduler_unschedulable_pods_count, values: 3x9 0 3x90}
      - {series: 'tenon_nodepool_gpus{nodepool="a"}', values: 8x100}
      - {series: 'tenon_nodepool_idle_gpus{nodepool="a"}', values: 5x100}
      - {series: 'tenon_nodepool_gpus{nodepool="half"}', values: 8x100}
      - {series: 'tenon_nodepool_idle_gpus{nodepool="half"}', values: 4x100}
      - {series: 'tenon_nodepool_gpus{nodepool="cpu"}', values: 0x100}
      - {series: 'tenon_nodepool_idle_gpus{nodepool="cpu"}', values: 0x100}
      - {series: 'karpenter_nodepools_usage{nodepool="a",resource_type="cpu"}', values: 95x100}
      - {series: 'karpenter_nodepools_limit{nodepool="a",resource_type="cpu"}', values: 100x100}
      - {series: 'karpenter_nodepools_usage{nodepool="closed",resource_type="cpu"}', values: 4x100}
      - {series: 'karpenter_nodepools_limit{nodepool="closed",resource_type="cpu"}', values: 0x100}
      - {series: 'karpenter_cloudprovider_duration_seconds_count{method="Create"}', values: 0+10x100}
      - {series: 'karpenter_cloudprovider_errors_total{method="Create"}', values: 0+6x100}
      - {series: 'karpenter_cloudprovider_duration_seconds_count{method="List"}', values: 0+10x100}
      - {series: 'karpenter_cloudprovider_errors_total{method="List"}', values: 0+4x100}
    promql_expr_test:
      - expr: &firing count by (alertname, nodepool, method) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 23m
        exp_samples:
          - {labels: '{alertname="TenonLaunchesAreFruitless",nodepool="a"}', value: 1}
          - {labels: '{alertname="TenonPoolIsNearItsLimit",nodepool="a"}', value: 1}
          - {labels: '{alertname="TenonAwsCallsFail",method="Create"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="TenonHasNoLeader"}', value: 1}
          - {labels: '{alertname="TenonProvisioningStalled"}', value: 1}
          - {labels: '{alertname="TenonPodsCannotBePlaced"}', value: 1}
          - {labels: '{alertname="TenonGpusAreIdle",nodepool="a"}', value: 1}
          - {labels: '{alertname="TenonPoolIsNearItsLimit",nodepool="a"}', value: 1}
          - {labels: '{alertname="TenonAwsCallsFail",method="Create"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'karpenter_cluster_state_synced{job="tenon"}', values: 1x400}
      - {series: 'tenon_nodepool_drifted_nodes{nodepool="stuck"}', values: 3x400}
      - {series: 'tenon_nodepool_drifted_nodes{nodepool="slow"}', values: 3x200 2x200}
      - {series: 'tenon_nodepool_drifted_nodes{nodepool="current"}', values: 0x400}
      - {series: 'tenon_node_idle_price_per_hour{nodepool="dear",node_name="a"}', values: 48x400}
      - {series: 'tenon_node_idle_price_per_hour{nodepool="cheap",node_name="b"}', values: 10x400}
      - {series: 'tenon_node_idle_price_per_hour{nodepool="lately",node_name="c"}', values: 0x340 48x60}
      - {series: 'tenon_prediction_differences{nodepool="wrong",instance_type="g5.xlarge",kind="count"}', values: 1x400}
      - {series: 'tenon_prediction_differences{nodepool="routine",instance_type="g5.xlarge",kind="memory"}', values: 1x400}
      - {series: 'tenon_prediction_differences{nodepool="mended",instance_type="g5.xlarge",kind="count"}', values: 1x9 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 390m
        exp_samples:
          - {labels: '{alertname="TenonRolloutIsStuck",nodepool="stuck"}', value: 1}
          - {labels: '{alertname="TenonDearNodeIsIdle",nodepool="dear"}', value: 1}
          - {labels: '{alertname="TenonPredictionIsWrong",nodepool="wrong"}', value: 1}
