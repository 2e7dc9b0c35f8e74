# A pool of g4dn nodes that starts empty, and a pod that asks for nvidia.com/gpu.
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
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g4dn]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
  limits:
    nvidia.com/gpu: 8
---
apiVersion: v1
kind: Pod
metadata:
  name: job
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sh, -c, nvidia-smi && sleep infinity]
      resources:
        requests: {cpu: 1, memory: 2Gi}
        limits: {nvidia.com/gpu: 1}
