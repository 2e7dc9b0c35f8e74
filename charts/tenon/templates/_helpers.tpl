{{- define "tenon.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "tenon.fullname" -}}
{{- $name := include "tenon.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "tenon.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (include "tenon.fullname" .) }}
{{- end }}

{{- define "tenon.selectorLabels" -}}
app.kubernetes.io/name: {{ include "tenon.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* An object's metadata. Takes `root`, and optionally `name`, `namespace`, `clusterWide`, `labels` and `annotations`. */}}
{{- define "tenon.metadata" -}}
{{- $root := .root }}
{{- $labels := include "tenon.selectorLabels" $root | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
metadata:
  name: {{ .name | default (include "tenon.fullname" $root) | quote }}
  {{- if not .clusterWide }}
  namespace: {{ .namespace | default $root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- merge $labels (.labels | default dict) ($root.Values.additionalLabels | default dict) | toYaml | nindent 4 }}
  {{- with merge (dict) (.annotations | default dict) ($root.Values.additionalAnnotations | default dict) }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Binds a role to the ServiceAccount. Takes `kind` (Role or ClusterRole) and what tenon.metadata takes. */}}
{{- define "tenon.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ include "tenon.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .name | default (include "tenon.fullname" .root) | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tenon.serviceAccountName" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "tenon.image" -}}
{{- with .Values.controller.image }}
{{- .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}
{{- end }}
{{- end }}

{{/* The controller's variables, as a map. */}}
{{- define "tenon.variables" -}}
{{- with .Values.settings -}}
CLUSTER_NAME: {{ required "settings.clusterName is required" (tpl .clusterName $) | quote }}
CLUSTER_ENDPOINT: {{ tpl .clusterEndpoint $ | quote }}
CLUSTER_CA_BUNDLE: {{ .clusterCABundle | quote }}
ISOLATED_VPC: {{ .isolatedVPC | quote }}
INTERRUPTION_QUEUE: {{ tpl .interruptionQueue $ | quote }}
TAKE_OVER: {{ .takeOver | quote }}
BATCH_IDLE_DURATION: {{ .batchIdleDuration | quote }}
BATCH_MAX_DURATION: {{ .batchMaxDuration | quote }}
PREFERENCE_POLICY: {{ .preferencePolicy | quote }}
MIN_VALUES_POLICY: {{ .minValuesPolicy | quote }}
VM_MEMORY_OVERHEAD_PERCENT: {{ .vmMemoryOverheadPercent | quote }}
RESERVED_ENIS: {{ .reservedENIs | quote }}
IGNORE_DRA_REQUESTS: {{ .ignoreDRARequests | quote }}
DISABLE_CLUSTER_STATE_OBSERVABILITY: {{ .disableClusterStateObservability | quote }}
DISABLE_DRY_RUN: {{ .disableDryRun | quote }}
ENABLE_ZONAL_SHIFT: {{ .enableZonalShift | quote }}
AMI_REFRESH_INTERVAL: {{ .amiRefreshInterval | quote }}
SUBNET_REFRESH_INTERVAL: {{ .subnetRefreshInterval | quote }}
DEVICE_PLUGIN_CONFIG_MAP: {{ .devicePluginConfigMap | default "" | quote }}
{{- $switches := deepCopy (.featureGates | default dict) }}
{{- /* Karpenter's chart has this gate in a section of its own. */}}
{{- if and (kindIs "map" .awsFeatureGates) (eq (toString .awsFeatureGates.rebootForRepair) "true") }}
{{- $_ := set $switches "rebootForRepair" true }}
{{- end }}
{{- $gates := list }}
{{- range $gate, $on := $switches }}
{{- $gates = append $gates (printf "%s=%t" (title $gate) $on) }}
{{- end }}
FEATURE_GATES: {{ join "," $gates | quote }}
{{- end }}
LOG_LEVEL: {{ .Values.logLevel | quote }}
METRICS_PORT: {{ .Values.controller.metrics.port | quote }}
HEALTH_PROBE_PORT: {{ .Values.controller.healthProbe.port | quote }}
{{- end }}
