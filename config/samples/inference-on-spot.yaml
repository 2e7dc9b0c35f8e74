# Inference on spot GPUs, with on-demand as the fallback. One pool allows both: Tenon takes spot where EC2 has it.
# It needs the NVIDIA device plugin, and settings.interruptionQueue so that pods move before an instance is reclaimed.
# Replace `demo` and the role with your cluster's.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: inference
spec:
  role: TenonNode-demo
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  # Images and model weights go on the local disks.
  instanceStorePolicy: RAID0
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: inference
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: inference}
      taints:
        - {key: nvidia.com/gpu, effect: NoSchedule}
      requirements:
        # Several families, so that one sold-out type does not end spot.
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g5, g6, g6e]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
  limits:
    nvidia.com/gpu: 32
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: 10m
    budgets:
      - nodes: "1"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model
spec:
  replicas: 3
  selector:
    matchLabels: {app: model}
  template:
    metadata:
      labels: {app: model}
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: model}
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, nvidia-smi && sleep infinity]
          resources:
            requests: {cpu: 3, memory: 12Gi, ephemeral-storage: 60Gi}
            limits: {nvidia.com/gpu: 1}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: model
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: model}
