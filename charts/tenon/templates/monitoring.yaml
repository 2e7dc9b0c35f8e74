{{- with .Values.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "tenon.metadata" (dict "root" $ "labels" .additionalLabels) }}
spec:
  # The alerts look for job="tenon", whatever the release is called.
  jobLabel: tenon.sh/job
  selector:
    matchLabels: {{- include "tenon.selectorLabels" $ | nindent 6 }}
  {{- with .sampleLimit }}
  sampleLimit: {{ int . }}
  {{- end }}
  {{- $endpoint := merge (dict) .endpointConfig (pick . "relabelings" "metricRelabelings") (dict "port" "http-metrics" "path" "/metrics") }}
  {{- if not $endpoint.honorLabels }}
  {{- /* The operator replaces a series' namespace with the controller's. Costs need the one that spent them. */}}
  {{- $restore := dict "sourceLabels" (list "__name__" "exported_namespace") "regex" "tenon_(?:cost_dollars|gpu_hours)_total;(.*)" "targetLabel" "namespace" }}
  {{- $_ := set $endpoint "metricRelabelings" (prepend ($endpoint.metricRelabelings | default list) $restore) }}
  {{- end }}
  endpoints:
    - {{ toJson $endpoint }}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "tenon.metadata" (dict "root" . "labels" .Values.prometheusRule.additionalLabels) }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "tenon.metadata" (dict "root" . "name" (printf "%s-dashboard" (include "tenon.fullname" .)) "labels" .Values.dashboard.labels) }}
data:
  tenon.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
