# The image of this pool brings the DRA driver itself, so no DaemonSet shows it.
apiVersion: tenon.sh/v1alpha1
kind: DeviceProfile
metadata:
  name: served-by
spec:
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [gpu]}
  gpu:
    servedBy: DRA
