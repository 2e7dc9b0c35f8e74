# A device plugin that Tenon does not know advertises a resource on every node of the pool.
apiVersion: tenon.sh/v1alpha1
kind: DeviceProfile
metadata:
  name: extended-resource
spec:
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [gpu]}
  resources:
    example.com/encoder: 2
