# The device plugin offers each GPU twice through MPS, as nvidia.com/gpu.shared.
apiVersion: tenon.sh/v1alpha1
kind: DeviceProfile
metadata:
  name: mps
spec:
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [gpu]}
  gpu:
    mps: {replicas: 2, renameByDefault: true}
