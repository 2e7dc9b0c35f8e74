# Training on two nodes of eight GPUs, joined by EFA. At list prices this launches about $44 an hour.
# It needs the NVIDIA and EFA device plugins, both with a toleration for nvidia.com/gpu.
# Replace `demo`, the role and the zone with your cluster's.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: training
spec:
  role: TenonNode-demo
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  # EFA needs a security group that allows all traffic to and from itself.
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  instanceStorePolicy: RAID0
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: training
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: training}
      taints:
        - {key: nvidia.com/gpu, effect: NoSchedule}
      requirements:
        - {key: node.kubernetes.io/instance-type, operator: In, values: [p4d.24xlarge, p5.48xlarge]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [reserved, on-demand]}
        # EFA traffic cannot leave a zone.
        - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}
      expireAfter: Never
  limits:
    nvidia.com/gpu: 32
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 5m
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completions: 2
  parallelism: 2
  completionMode: Indexed
  template:
    metadata:
      annotations: {karpenter.sh/do-not-disrupt: "true"}
    spec:
      restartPolicy: Never
      # All workers of a job need the same GPU. For p5, select h100 and ask for 32 EFAs.
      nodeSelector: {karpenter.k8s.aws/instance-gpu-name: a100}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, nvidia-smi && ls /dev/infiniband]
          resources:
            limits: {nvidia.com/gpu: 8, vpc.amazonaws.com/efa: 4, hugepages-2Mi: 5120Mi, memory: 900Gi}
