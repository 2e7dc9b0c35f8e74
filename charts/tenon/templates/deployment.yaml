{{- $ours := dict "matchLabels" (include "tenon.selectorLabels" . | fromYaml) }}
{{- $pod := pick .Values "affinity" "dnsConfig" "dnsPolicy" "hostNetwork" "imagePullSecrets" "initContainers" "nodeSelector" "priorityClassName" "schedulerName" "tolerations" "topologySpreadConstraints" | deepCopy }}
{{- $_ := set $pod "securityContext" .Values.podSecurityContext }}
{{- $_ := set $pod "volumes" .Values.extraVolumes }}
{{- $terms := concat ($pod.topologySpreadConstraints | default list) (dig "affinity" "podAntiAffinity" "requiredDuringSchedulingIgnoredDuringExecution" list $pod) }}
{{- range dig "affinity" "podAntiAffinity" "preferredDuringSchedulingIgnoredDuringExecution" list $pod }}
{{- $terms = append $terms .podAffinityTerm }}
{{- end }}
{{- range $terms }}
{{- $_ := set . "labelSelector" (.labelSelector | default $ours) }}
{{- end }}
{{- $variables := include "tenon.variables" . | fromYaml }}
{{- range .Values.controller.env }}
{{- $_ := unset $variables .name }}
{{- end -}}
{{- range include "tenon.warnings" . | splitList "\n" | compact -}}
# {{ . }}
{{ end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "tenon.metadata" (dict "root" .) }}
spec:
  replicas: {{ .Values.replicas }}
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  strategy: {{- toYaml .Values.strategy | nindent 4 }}
  selector: {{- toYaml $ours | nindent 4 }}
  template:
    metadata:
      labels: {{- merge (dict) $ours.matchLabels (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tenon.serviceAccountName" . | quote }}
      {{- if not (kindIs "invalid" .Values.terminationGracePeriodSeconds) }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      {{- end }}
      {{- range $field, $value := $pod }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        {{- with .Values.controller }}
        - name: {{ .containerName | quote }}
          image: {{ include "tenon.image" $ | quote }}
          imagePullPolicy: {{ $.Values.imagePullPolicy }}
          args: [run]
          env:
            - name: SYSTEM_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- range $name, $value := $variables }}
            {{- if $value }}
            - {name: {{ $name }}, value: {{ $value | quote }}}
            {{- end }}
            {{- end }}
            {{- with .env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http-metrics, containerPort: {{ .metrics.port }}}
            - {name: http, containerPort: {{ .healthProbe.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          resources: {{- toYaml .resources | nindent 12 }}
          securityContext: {{- toYaml .securityContext | nindent 12 }}
          {{- with .extraVolumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
        {{- $mounts := concat .extraVolumeMounts .sidecarVolumeMounts }}
        {{- range .sidecarContainer }}
        - {{ merge (deepCopy .) (dict "volumeMounts" $mounts) | toJson }}
        {{- end }}
        {{- end }}
