{{- with .Values.monitoring.serviceMonitor }}{{ if .enabled }}
---
# A Service of its own, so that exposing the scheduler or the gateway does not expose their metrics.
apiVersion: v1
kind: Service
metadata:
  {{- include "flowkeel.metadata" (list $ "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "flowkeel.releaseSelector" $ | nindent 4 }}
  ports:
    - {name: metrics, port: {{ include "flowkeel.port" "metrics" }}, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (include "flowkeel.metadata" (list $ "metrics") | fromYaml) (dict "labels" .labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "flowkeel.selector" (list $ "metrics") | nindent 6 }}
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ quote .interval }}
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: component}
{{- end }}{{ end }}

{{- with .Values.monitoring.prometheusRule }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "flowkeel.metadata" (list $ "alerts") | fromYaml) (dict "labels" .labels) | toYaml | nindent 2 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}{{ end }}

{{- with .Values.monitoring.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (include "flowkeel.metadata" (list $ "dashboard") | fromYaml) (dict "labels" .labels) | toYaml | nindent 2 }}
data:
  flowkeel.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}{{ end }}
