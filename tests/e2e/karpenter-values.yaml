# Values as someone would have written them for Karpenter's chart, some of which Tenon has no use for.
serviceAccount:
  name: karpenter
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/karpenter"}
additionalLabels: {team: platform}
additionalAnnotations: {owner: "a: b"}
additionalClusterRoleRules: [{apiGroups: [""], resources: [limitranges], verbs: [list]}]
podLabels: {tier: system}
podAnnotations: {example.com/scrape: "true"}
priorityClassName: ""
dnsPolicy: Default
terminationGracePeriodSeconds: 0
logOutputPaths: [stdout]
extraVolumes: [{name: scratch, emptyDir: {}}]
podDisruptionBudget: {name: karpenter, maxUnavailable: 50%}
controller:
  resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 1, memory: 1Gi}}
  env: [{name: LOG_LEVEL, value: debug}]
  extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
  sidecarContainer:
    - name: proxy
      image: example.com/proxy
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
settings:
  clusterName: demo
  interruptionQueue: "{{ .Values.settings.clusterName }}"
  batchMaxDuration: 10s
  reservedENIs: "1"
  enableZonalShift: false
  featureGates: {spotToSpotConsolidation: true}
