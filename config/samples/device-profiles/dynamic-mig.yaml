# The DRA driver cuts partitions as claims ask for them. The A100s boot in MIG mode.
apiVersion: tenon.sh/v1alpha1
kind: DeviceProfile
metadata:
  name: dynamic-mig
spec:
  requirements:
    - {key: karpenter.k8s.aws/instance-gpu-name, operator: In, values: [a100, h100]}
  gpu:
    mig: {mode: Dynamic}
