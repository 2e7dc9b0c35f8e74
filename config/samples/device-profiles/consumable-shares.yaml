# The DRA driver's chart has consumableShares: memory, so claims share a GPU by the memory that they ask for.
apiVersion: tenon.sh/v1alpha1
kind: DeviceProfile
metadata:
  name: consumable-shares
spec:
  requirements:
    - {key: karpenter.sh/nodepool, operator: In, values: [gpu]}
  gpu:
    consumableShares: memory
