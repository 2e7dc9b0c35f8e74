# Something for each part of a plan: new nodes, an existing one, a pod that fits nowhere and a misspelled field.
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
  wieght: 10
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g5]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}
---
apiVersion: v1
kind: Node
metadata: {name: node-1, labels: {disk: ssd}}
status:
  allocatable: {cpu: 1, memory: 2Gi, pods: 10}
  conditions: [{type: Ready, status: 'True'}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: model}
spec:
  replicas: 3
  selector: {matchLabels: {app: model}}
  template:
    metadata: {labels: {app: model}}
    spec:
      containers:
      - name: main
        image: example/app
        resources: {limits: {cpu: 2, memory: 12Gi, nvidia.com/gpu: 1}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: trainer, namespace: ml}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example/app
        resources: {limits: {cpu: 40, memory: 100Gi, nvidia.com/gpu: 4}}
---
apiVersion: v1
kind: Pod
metadata: {name: small}
spec:
  nodeSelector: {disk: ssd}
  containers: [{name: main, image: example/app, resources: {requests: {cpu: 500m}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: huge}
spec:
  containers: [{name: main, image: example/app, resources: {requests: {memory: 2Ti}}}]
