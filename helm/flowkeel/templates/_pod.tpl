{{- define "flowkeel.podBasics" -}}
serviceAccountName: {{ .Values.serviceAccount.name | default (printf "%s-pods" (include "flowkeel.name" .)) | quote }}
automountServiceAccountToken: false
enableServiceLinks: false # their variables would start FLOWKEEL_, as options do
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list $ ROLE). */}}
{{- define "flowkeel.portsAndProbes" -}}
{{- $role := last . -}}
{{- $alive := "tcpSocket: {port: metrics}" -}}
{{- $ready := "httpGet: {port: metrics, path: /readyz, scheme: HTTP}" -}}
ports:
  - {name: metrics, containerPort: {{ include "flowkeel.port" "metrics" }}}
{{- if eq $role "gateway" }}
  - {name: http, containerPort: {{ include "flowkeel.port" $role }}}
  {{- $scheme := (first .).Values.tls.enabled | ternary "HTTPS" "HTTP" }}
  {{- $alive = printf "httpGet: {port: http, path: /healthz, scheme: %s}" $scheme }}
  {{- $ready = printf "httpGet: {port: http, path: /readyz, scheme: %s}" $scheme }}
{{- else if ne $role "worker" }}
  {{- $health := include "flowkeel.port" "health" }}
  - {name: grpc, containerPort: {{ include "flowkeel.port" $role }}}
  - {name: health, containerPort: {{ $health }}} # plaintext, since gRPC probes speak no TLS
  {{- $alive = printf "grpc: {port: %s, service: liveness}" $health }}
  {{- $ready = printf "grpc: {port: %s}" $health }}
{{- end }}
startupProbe: # ten minutes, for a migration
  {{ $alive }}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 300
readinessProbe:
  {{ $ready }}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe: # patient: a stalled scheduler has already lost its partitions to the others
  {{ $alive }}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
{{- end -}}
