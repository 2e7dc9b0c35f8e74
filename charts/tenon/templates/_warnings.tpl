{{/* The keys of each section of the values. Templates can read neither values.yaml nor the schema, so a test compares them. */}}
{{- define "tenon.knownKeys" -}}
"": [additionalAnnotations, additionalClusterRoleRules, additionalLabels, affinity, controller, dashboard, dnsConfig,
  dnsPolicy, enabled, extraVolumes, fullnameOverride, global, hostNetwork, imagePullPolicy, imagePullSecrets,
  initContainers, logLevel, nameOverride, nodeSelector, podAnnotations, podDisruptionBudget, podLabels,
  podSecurityContext, priorityClassName, prometheusRule, replicas, revisionHistoryLimit, schedulerName, service,
  serviceAccount, serviceMonitor, settings, strategy, terminationGracePeriodSeconds, tolerations,
  topologySpreadConstraints]
settings.: [amiRefreshInterval, awsFeatureGates, batchIdleDuration, batchMaxDuration, clusterCABundle, clusterEndpoint,
  clusterName, devicePluginConfigMap, disableClusterStateObservability, disableDryRun, enableZonalShift, featureGates,
  ignoreDRARequests, interruptionQueue, isolatedVPC, minValuesPolicy, preferencePolicy, reservedENIs,
  subnetRefreshInterval, takeOver, vmMemoryOverheadPercent]
settings.featureGates.: [capacityBuffer, nodeOverlay, nodeRepair, rebootForRepair, reservedCapacity,
  spotToSpotConsolidation, staticCapacity]
settings.awsFeatureGates.: [rebootForRepair]
controller.: [containerName, env, envFrom, extraVolumeMounts, healthProbe, image, metrics, resources, securityContext,
  sidecarContainer, sidecarVolumeMounts]
controller.image.: [digest, repository, tag]
controller.metrics.: [port]
controller.healthProbe.: [port]
serviceAccount.: [annotations, create, name]
podDisruptionBudget.: [maxUnavailable, name]
service.: [annotations]
serviceMonitor.: [additionalLabels, enabled, endpointConfig, metricRelabelings, relabelings, sampleLimit]
prometheusRule.: [additionalLabels, enabled]
dashboard.: [enabled, labels]
{{- end }}

{{/* A line for each unknown key. They are not refused, so that a values file written for Karpenter installs. */}}
{{- define "tenon.warnings" -}}
{{- range $prefix, $known := include "tenon.knownKeys" . | fromYaml }}
{{- $section := $.Values }}
{{- range splitList "." $prefix | compact }}
{{- $section = index $section . | default dict }}
{{- if not (kindIs "map" $section) }}{{ $section = dict }}{{ end }}
{{- end }}
{{- range $key, $_ := $section }}
{{- if not (has $key $known) }}
WARNING: {{ print $prefix $key | quote }} is not a value of this chart. Check its spelling against values.yaml.
{{- end }}
{{- end }}
{{- end }}
{{- end }}
