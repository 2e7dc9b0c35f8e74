# New GPUs are tainted until a burn-in test has passed. Planning ignores the taint; the node is initialized without it.
apiVersion: tenon.sh/v1alpha1
kind: DeviceProfile
metadata:
  name: startup-taints
spec:
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [gpu]}
  startupTaints:
    - {driver: gpu.nvidia.com, key: example.com/burn-in}
