# The image's driver version is known, so a selector on it needs no probe node; and ECC is off, which frees memory.
apiVersion: tenon.sh/v1alpha1
kind: DeviceProfile
metadata:
  name: overrides
spec:
  requirements:
    - {key: karpenter.k8s.aws/instance-gpu-name, operator: In, values: [l4]}
  overrides:
    - driver: gpu.nvidia.com
      attributes:
        driverVersion: {version: 580.95.5}
      capacity:
        memory: {value: 24570Mi}
