{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
{{ include "tenon.metadata" (dict "root" . "name" (include "tenon.serviceAccountName" .) "annotations" .Values.serviceAccount.annotations) }}
---
{{ end -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "tenon.metadata" (dict "root" . "clusterWide" true) }}
rules:
  # What a plan is made from.
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims, podtemplates]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - apiGroups: [nvidia.com]
    resources: [clusterpolicies]
    verbs: [list, watch]
  # Gangs and their queues. Each API is optional.
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, workloads]
    verbs: [list, watch]
  - apiGroups: [scheduling.run.ai, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, queues]
    verbs: [list, watch]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, resourceflavors]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  # The kinds that Tenon serves.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [karpenter.sh]
    resources: [nodeoverlays]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims/status, nodepools/status, nodeoverlays/status]
    verbs: [patch]
  # An owner reference that blocks its owner's deletion needs these.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims/finalizers, nodepools/finalizers]
    verbs: [update]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get, list, watch, patch]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses/status]
    verbs: [patch]
  - apiGroups: [tenon.sh]
    resources: [deviceprofiles, fleetlimits]
    verbs: [get, list, watch]
  - apiGroups: [tenon.sh]
    resources: [deviceprofiles/status, fleetlimits/status]
    verbs: [patch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [get, list, watch, patch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers]
    verbs: [get, list, watch]
  # The workloads that CapacityBuffers follow.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests/status, capacitybuffers/status]
    verbs: [patch]
  # Registering, nominating, draining and removing nodes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # Binds a pod to a node that must stay closed to other pending pods.
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- with .Values.additionalClusterRoleRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
{{ include "tenon.binding" (dict "root" . "kind" "ClusterRole" "clusterWide" true) }}
---
{{- $lease := "karpenter-leader-election" }}
{{- $election := dict "root" . "kind" "Role" }}
{{- range .Values.controller.env }}
{{- if and (eq .name "LEADER_ELECTION_NAME") .value }}{{ $lease = .value }}{{ end }}
{{- if and (eq .name "LEADER_ELECTION_NAMESPACE") .value }}{{ $_ := set $election "namespace" .value }}{{ end }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "tenon.metadata" $election }}
rules:
  # RBAC cannot limit `create` by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $lease | quote }}]
    verbs: [get, update]
---
{{ include "tenon.binding" $election }}
---
{{- $dns := dict "root" . "kind" "Role" "name" (printf "%s-dns" (include "tenon.fullname" .)) "namespace" "kube-system" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "tenon.metadata" $dns }}
rules:
  # New nodes are told the address of the cluster's DNS.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kube-dns]
    verbs: [get]
---
{{ include "tenon.binding" $dns }}
{{- with .Values.settings.devicePluginConfigMap }}
{{- $role := dict "root" $ "kind" "Role" "name" (printf "%s-device-plugin" (include "tenon.fullname" $)) "namespace" (dir .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "tenon.metadata" $role }}
rules:
  # The one ConfigMap that says how the device plugin shares GPUs.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ base . | quote }}]
    verbs: [list, watch]
---
{{ include "tenon.binding" $role }}
{{- end }}
