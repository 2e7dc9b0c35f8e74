apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "tenon.metadata" (dict "root" . "name" .Values.podDisruptionBudget.name) }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "tenon.selectorLabels" . | nindent 6 }}
