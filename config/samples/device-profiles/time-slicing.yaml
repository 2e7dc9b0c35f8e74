# The device plugin's ConfigMap offers each GPU four times as nvidia.com/gpu.
apiVersion: tenon.sh/v1alpha1
kind: DeviceProfile
metadata:
  name: time-slicing
spec:
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [gpu]}
  gpu:
    timeSlicing: {replicas: 4}
