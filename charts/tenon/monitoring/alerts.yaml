groups:
  - name: tenon
    rules:
      - alert: TenonHasNoLeader
        expr: absent(karpenter_cluster_state_synced{job="tenon"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Tenon is acting, so no node is launched or removed.
      - alert: TenonProvisioningStalled
        expr: max(tenon_provisioning_stalled) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No pod can get a node. The controller's log says what it waits for.
      - alert: TenonLaunchesAreFruitless
        # The second half catches the first failure, before which the series does not exist.
        expr: |
          sum by (nodepool, reason) (
            increase(tenon_fruitless_launches_total[30m]) > 0
            or (tenon_fruitless_launches_total unless tenon_fruitless_launches_total offset 30m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Nodes of {{ $labels.nodepool }} fail with {{ $labels.reason }}. Run: tenon explain nodepool/{{ $labels.nodepool }}"
      - alert: TenonPodsCannotBePlaced
        expr: max(karpenter_scheduler_unschedulable_pods_count) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No launch can help {{ $value }} pods. Their Events say why."
      - alert: TenonGpusAreIdle
        expr: max by (nodepool) (tenon_nodepool_idle_gpus) / max by (nodepool) (tenon_nodepool_gpus) > 0.5
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Most GPUs of {{ $labels.nodepool }} have been idle for an hour. tenon explain node/NAME says why a node stays."
      - alert: TenonPoolIsNearItsLimit
        expr: max by (nodepool, resource_type) (karpenter_nodepools_usage / (karpenter_nodepools_limit > 0)) > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.nodepool }} has used over 90% of its limit on {{ $labels.resource_type }}."
      - alert: TenonAwsCallsFail
        expr: |
          sum by (method) (rate(karpenter_cloudprovider_errors_total[15m]))
          / sum by (method) (rate(karpenter_cloudprovider_duration_seconds_count[15m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most {{ $labels.method }} calls to AWS fail. The controller's log has the errors."
      - alert: TenonRolloutIsStuck
        # Each fall in the count starts the wait again.
        expr: |
          max by (nodepool) (tenon_nodepool_drifted_nodes) > 0
          unless max by (nodepool) (resets(tenon_nodepool_drifted_nodes[10m])) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nodepool }} has {{ $value }} drifted nodes, and none has gone for 6 hours. Run: tenon explain nodepool/{{ $labels.nodepool }}"
      - alert: TenonDearNodeIsIdle
        expr: max by (nodepool, node_name) (tenon_node_idle_price_per_hour) > 10
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The idle part of {{ $labels.node_name }} costs {{ $value | humanize }} dollars an hour. Run: tenon explain node/{{ $labels.node_name }}"
      - alert: TenonPredictionIsWrong
        # Small corrections of memory and size are routine.
        expr: sum by (nodepool, instance_type) (tenon_prediction_differences{kind!~"memory|size"}) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Real {{ $labels.instance_type }} nodes of {{ $labels.nodepool }} differ from what Tenon predicted. Run: tenon explain nodepool/{{ $labels.nodepool }}"
