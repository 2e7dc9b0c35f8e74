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
