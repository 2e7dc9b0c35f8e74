# Four GPU nodes in one zone, or none, asked for as Kueue would ask; and room for one more pod at all times.
# It needs the NVIDIA device plugin. Replace `demo` and the role with your cluster's.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: default
spec:
  role: TenonNode-demo
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: gpu
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g6]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
  limits:
    nvidia.com/gpu: 8
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: worker
template:
  spec:
    containers:
      - name: main
        image: ubuntu:24.04
        resources:
          requests: {cpu: 2, memory: 8Gi}
          limits: {nvidia.com/gpu: 1}
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata:
  name: train
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  parameters: {SameZone: "true"}
  podSets:
    - {podTemplateRef: {name: worker}, count: 4}
---
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityBuffer
metadata:
  name: spare
spec:
  podTemplateRef: {name: worker}
  replicas: 1
