{{- range $component, $own := include "flowkeel.components" . | fromYaml }}
{{- if $own.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "flowkeel.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $own.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "flowkeel.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- with $own.autoscaling }}{{ if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "flowkeel.metadata" (list $ $component) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "flowkeel.name" $ }}-{{ $component }}}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int .targetCpuPercent }}}
  behavior:
    scaleDown:
      policies: [{type: Pods, value: 1, periodSeconds: 60}] # one hand-over at a time
{{- end }}{{ end }}
{{- end }}
