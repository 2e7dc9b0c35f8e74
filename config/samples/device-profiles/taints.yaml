# The GPUs of this pool stay tainted, so only claims that tolerate the taint get a node here.
apiVersion: tenon.sh/v1alpha1
kind: DeviceProfile
metadata:
  name: taints
spec:
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [gpu]}
  taints:
    - {driver: gpu.nvidia.com, key: example.com/reserved, value: research, effect: NoSchedule}
