# A fleet as `kubectl get` shows it: four GPUs for two pods, an empty node, and one whose pod must not be evicted.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: &tagged [{tags: {karpenter.sh/discovery: demo}}]
  securityGroupSelectorTerms: *tagged
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: gpu}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g5]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: v1
kind: List
items:
- &node
  apiVersion: v1
  kind: Node
  metadata:
    name: large
    labels: &labels
      karpenter.sh/nodepool: gpu
      karpenter.sh/capacity-type: on-demand
      topology.kubernetes.io/zone: us-east-1a
      node.kubernetes.io/instance-type: g5.12xlarge
  status:
    allocatable: {cpu: 47, memory: 170Gi, pods: 100, nvidia.com/gpu: 4}
    conditions: &ready [{type: Ready, status: 'True'}]
- &small
  <<: *node
  metadata: {name: empty, labels: &small-labels {<<: *labels, node.kubernetes.io/instance-type: g5.2xlarge}}
  status: {allocatable: {cpu: 7, memory: 28Gi, pods: 50, nvidia.com/gpu: 1}, conditions: *ready}
- <<: *small
  metadata: {name: busy, labels: *small-labels}
- &pod
  apiVersion: v1
  kind: Pod
  metadata: {name: model-0, ownerReferences: &set [{apiVersion: apps/v1, kind: ReplicaSet, name: model, uid: a}]}
  spec: &spec
    nodeName: large
    containers: [{name: main, image: example/app, resources: {limits: {cpu: 2, memory: 8Gi, nvidia.com/gpu: 1}}}]
  status: {phase: Running}
- <<: *pod
  metadata: {name: model-1, ownerReferences: *set}
- <<: *pod
  metadata: {name: train, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, uid: b}]}
  spec: {<<: *spec, nodeName: busy}
