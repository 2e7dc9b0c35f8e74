# Values that Karpenter's chart also has keep their names and meanings.

nameOverride: ""
fullnameOverride: ""
# Added to every object.
additionalLabels: {}
additionalAnnotations: {}
additionalClusterRoleRules: []

settings:
  # The EKS cluster's name. Required.
  clusterName: ""
  # Found through EKS and the ServiceAccount when empty.
  clusterEndpoint: ""
  clusterCABundle: ""
  # Make no calls to the Pricing API, and do not collect instance profiles.
  isolatedVPC: false
  # The SQS queue with spot warnings and other interruptions.
  interruptionQueue: ""
  # Take Karpenter's place when it stops. See docs/from-karpenter.md.
  takeOver: false
  # Pending pods are planned together. A batch closes once no pod has come for batchIdleDuration, or after batchMaxDuration.
  batchIdleDuration: 250ms
  batchMaxDuration: 5s
  # Respect or Ignore.
  preferencePolicy: Respect
  # Strict or BestEffort.
  minValuesPolicy: Strict
  # The share of an instance's memory that is assumed lost until a real node has been seen.
  vmMemoryOverheadPercent: 0.075
  reservedENIs: "0"
  # Launch nothing for pods with claims. Unset, only where the cluster lacks resource.k8s.io/v1.
  ignoreDRARequests: null
  # Drop the metrics that have a series for each pod, node or pool.
  disableClusterStateObservability: false
  # Skip the dry runs that validate a node class.
  disableDryRun: false
  # Launch nothing in a zone that a zonal shift has moved the cluster away from.
  enableZonalShift: false
  # How often a node class's images, and its subnets, groups and reservations, are looked up.
  amiRefreshInterval: 1m
  subnetRefreshInterval: 1m
  # NAMESPACE/NAME of the NVIDIA device plugin's ConfigMap. Tenon may then read that one, to foresee time-slicing and MIG.
  devicePluginConfigMap: ""
  featureGates:
    reservedCapacity: true
    nodeOverlay: true
    staticCapacity: true
    capacityBuffer: true
    # These two remove running nodes.
    nodeRepair: false
    spotToSpotConsolidation: false
    # With nodeRepair, reboot a node whose GPU fault a reboot can cure. Needs ec2:RebootInstances.
    rebootForRepair: false

# debug, info, warn or error.
logLevel: info

controller:
  containerName: controller
  image:
    # In a checkout this names no registry: build the Dockerfile, push it, and name it here.
    repository: tenon
    # The chart's appVersion when empty.
    tag: ""
    digest: ""
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  # Further variables; see docs/settings.md. They win over `settings`.
  env: []
  envFrom: []
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    readOnlyRootFilesystem: true
  extraVolumeMounts: []
  sidecarContainer: []
  sidecarVolumeMounts: []
  metrics: {port: 8080}
  healthProbe: {port: 8081}

serviceAccount:
  create: true
  # The release's full name when empty.
  name: ""
  # For IRSA, set eks.amazonaws.com/role-arn. Pod Identity needs nothing here.
  annotations: {}

replicas: 2
revisionHistoryLimit: 10
strategy:
  rollingUpdate: {maxUnavailable: 1}
podDisruptionBudget:
  # The release's full name when empty.
  name: ""
  maxUnavailable: 1
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
priorityClassName: system-cluster-critical
schedulerName: default-scheduler
terminationGracePeriodSeconds: null
imagePullPolicy: IfNotPresent
imagePullSecrets: []
hostNetwork: false
# Use Default if the cluster's DNS runs on nodes that Tenon launches.
dnsPolicy: ClusterFirst
dnsConfig: {}
initContainers: []
extraVolumes: []
nodeSelector: {kubernetes.io/os: linux}
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
# Terms and constraints without a labelSelector select the controller's own pods.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        # A controller on one of its own nodes could remove the node under itself.
        - matchExpressions: [{key: karpenter.sh/nodepool, operator: DoesNotExist}]
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}

service:
  annotations: {}

# The next two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  additionalLabels: {}
  relabelings: []
  metricRelabelings: []
  # Further fields of the endpoint, such as `interval`.
  endpointConfig: {}
  sampleLimit: null
prometheusRule:
  enabled: false
  additionalLabels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
