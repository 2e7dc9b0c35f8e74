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
  endpoints:
    - {{ merge (dict) .endpointConfig (pick . "relabelings" "metricRelabelings") (dict "port" "http-metrics" "path" "/metrics") | toJson }}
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
