# Each H100 is cut at boot into one large and three small partitions. Under the device plugin they are
# nvidia.com/mig-3g.40gb and nvidia.com/mig-1g.10gb; under DRA, devices of the class mig.nvidia.com.
apiVersion: tenon.sh/v1alpha1
kind: DeviceProfile
metadata:
  name: static-mig
spec:
  requirements:
    - {key: karpenter.k8s.aws/instance-gpu-name, operator: In, values: [h100]}
  gpu:
    mig:
      profiles: {3g.40gb: 1, 1g.10gb: 3}
