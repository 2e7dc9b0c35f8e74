# Notebooks that share each GPU four ways. Bottlerocket brings the device plugin, and Tenon reads its settings.
# Time slicing does not keep the notebooks' GPU memory apart. Replace `demo` and the role with your cluster's.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: notebooks
spec:
  role: TenonNode-demo
  amiSelectorTerms:
    - alias: bottlerocket@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  blockDeviceMappings:
    - {deviceName: /dev/xvda, ebs: {volumeSize: 4Gi, volumeType: gp3, encrypted: true}}
    - {deviceName: /dev/xvdb, ebs: {volumeSize: 150Gi, volumeType: gp3, encrypted: true}}
  userData: |
    [settings.kubelet-device-plugins.nvidia]
    device-sharing-strategy = "time-slicing"
    time-slicing.replicas = 4
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: notebooks
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: notebooks}
      taints:
        - {key: nvidia.com/gpu, effect: NoSchedule}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g4dn, g6]}
        - {key: karpenter.k8s.aws/instance-gpu-count, operator: In, values: ["1"]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
  # Physical GPUs, so 32 notebooks.
  limits:
    nvidia.com/gpu: 8
  # A notebook loses its state when it moves, so only empty nodes go.
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 15m
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: notebook
spec:
  replicas: 4
  serviceName: notebook
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: notebook}
  template:
    metadata:
      labels: {app: notebook}
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, nvidia-smi && sleep infinity]
          resources:
            requests: {cpu: 1, memory: 6Gi}
            limits: {nvidia.com/gpu.shared: 1}
