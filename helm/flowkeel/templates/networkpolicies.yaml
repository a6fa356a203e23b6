{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $components := include "flowkeel.components" . | fromYaml }}
{{- $calls := dict "scheduler" (list "scheduler" "planner" "compensation") "gateway" (list "scheduler") "worker" (list "scheduler") }}
{{- $outsiders := dict "scheduler" $policy.grpcFrom "gateway" $policy.httpFrom }}
{{- range $component, $own := $components }}
{{- $callers := get $outsiders $component | default list }}
{{- range $other, $its := $components }}
{{- if has $component (get $calls $its.role | default list) }}
{{- $callers = append $callers (dict "podSelector" (dict "matchLabels" (include "flowkeel.selector" (list $ $other) | fromYaml))) }}
{{- end }}
{{- end }}
{{- $confined := and $policy.egress.enabled (ne $own.role "worker") }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "flowkeel.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "flowkeel.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress{{ if $confined }}, Egress{{ end }}]
  ingress:
    {{- /* A rule with an empty `from` would admit everyone. Probes come from the node, which is always let in. */}}
    {{- with $callers }}
    - ports: [{port: {{ include "flowkeel.port" $component }}}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with $policy.metricsFrom }}
    - ports: [{port: {{ include "flowkeel.port" "metrics" }}}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- if $confined }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/instance: {{ quote $.Release.Name }}
    {{- range $policy.egress.rules }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
