apiVersion: v1
kind: Service
{{ include "tenon.metadata" (dict "root" . "labels" (dict "tenon.sh/job" "tenon") "annotations" .Values.service.annotations) }}
spec:
  selector: {{- include "tenon.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http-metrics, port: {{ .Values.controller.metrics.port }}, targetPort: http-metrics}
