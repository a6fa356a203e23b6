{{/* These take (list $ COMPONENT_VALUES). */}}

{{/* A container's variables: the chart's own, unless `env` sets the same name. */}}
{{- define "flowkeel.env" -}}
{{- $own := last . -}}
{{- $variables := include "flowkeel.variables" . | fromYaml -}}
{{- range $name, $value := $own.env }}{{ $_ := set $variables $name $value }}{{ end -}}
{{- if eq $own.role "scheduler" }}
- name: POD_IP {{- /* first, since a variable can refer only to those above it */}}
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{- end }}
{{- range $name, $value := $variables }}
{{- if not (kindIs "invalid" $value) }}
- name: {{ $name | quote }}
  {{- if kindIs "map" $value }}
  {{- toYaml $value | nindent 2 }}
  {{- else }}
  {{- /* JSON, or a large number would be printed with an exponent. */}}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
  {{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "flowkeel.variables" -}}
{{- $ := first . -}}
{{- $own := last . -}}
{{- $ipv6 := eq $.Values.ipFamily "IPv6" -}}
{{- $any := $ipv6 | ternary "[::]" "0.0.0.0" -}}
FLOWKEEL_METRICS: "{{ $any }}:{{ include "flowkeel.port" "metrics" }}"
{{- if eq $own.role "worker" }}
FLOWKEEL_ADDRESS: {{ include "flowkeel.address" (list $ "scheduler") }}
FLOWKEEL_API_KEY: {{ include "flowkeel.fromSecret" (list $own.apiKeySecret "api-key") }}
FLOWKEEL_DRAIN_TIMEOUT: {{ int $own.drainSeconds }}s
FLOWKEEL_CAPACITY: {{ toJson $own.capacity }}
{{- else }}
FLOWKEEL_LISTEN: "{{ $any }}:{{ include "flowkeel.port" $own.role }}"
FLOWKEEL_SHUTDOWN_DELAY_MS: {{ mul $own.drainSeconds 1000 }}
{{- end }}
{{- if has $own.role (list "planner" "scheduler" "compensation") }}
{{- with $.Values.serviceToken }}
FLOWKEEL_SERVICE_TOKEN: {{ include "flowkeel.fromSecret" (empty .existingSecret | ternary (list (printf "%s-service-token" (include "flowkeel.name" $)) "token") (list .existingSecret .key)) }}
{{- end }}
FLOWKEEL_HEALTH_LISTEN: "{{ $any }}:{{ include "flowkeel.port" "health" }}"
{{- end }}
{{- if has $own.role (list "planner" "scheduler") }}
{{ include "flowkeel.databaseVariables" $ }}
{{- end }}
{{- if eq $own.role "scheduler" }}
FLOWKEEL_ADVERTISE: "{{ $ipv6 | ternary "[$(POD_IP)]" "$(POD_IP)" }}:{{ include "flowkeel.port" "scheduler" }}"
FLOWKEEL_PLANNER: {{ include "flowkeel.address" (list $ "planner") }}
FLOWKEEL_COMPENSATION: {{ include "flowkeel.address" (list $ "compensation") }}
{{ include "flowkeel.natsVariables" $ }}
{{- end }}
{{- if eq $own.role "gateway" }}
FLOWKEEL_SCHEDULER: {{ include "flowkeel.address" (list $ "scheduler") }}
{{- end }}
{{- if $.Values.tls.enabled }}
{{ include "flowkeel.tlsVariables" . }}
{{- end }}
{{- end -}}

{{- define "flowkeel.tlsVariables" -}}
{{- $mutual := (first .).Values.tls.mutual -}}
{{- $role := (last .).role -}}
FLOWKEEL_TLS_CA: /etc/flowkeel/tls/ca.crt
FLOWKEEL_TLS_SERVER_NAME: {{ include "flowkeel.serverName" (first .) | quote }}
{{- if or $mutual (ne $role "worker") }}
FLOWKEEL_TLS_CERT: /etc/flowkeel/tls/tls.crt
FLOWKEEL_TLS_KEY: /etc/flowkeel/tls/tls.key
{{- end }}
{{- /* Not the gateway: neither browsers nor probes have a certificate. */}}
{{- if and $mutual (has $role (list "planner" "scheduler" "compensation")) }}
FLOWKEEL_TLS_CLIENT_CA: /etc/flowkeel/tls/ca.crt
{{- end }}
{{- end -}}

{{/* YAML that maps each folder under /etc/flowkeel to the Secrets whose keys are its files. */}}
{{- define "flowkeel.secretFolders" -}}
{{- $ := first . -}}
{{- $role := (last .).role -}}
{{- $pair := list "tls.crt" "tls.key" -}}
{{- with $.Values.tls }}{{ if .enabled }}
tls:
  - {name: {{ include "flowkeel.tlsSecret" $ | quote }}, keys: [ca.crt]}
  {{- if ne $role "worker" }}
  - {name: {{ include "flowkeel.tlsSecret" $ | quote }}, keys: {{ toJson $pair }}}
  {{- else if .mutual }}
  {{- /* With the services' key, a worker could pose as one of them and be sent the service token. */}}
  {{- if and .existingSecret (not .workerSecret) }}{{ fail "tls.workerSecret: with tls.mutual and tls.existingSecret, workers need a certificate of their own" }}{{ end }}
  - {name: {{ .workerSecret | default (printf "%s-client-tls" (include "flowkeel.name" $)) | quote }}, keys: {{ toJson $pair }}}
  {{- end }}
{{- end }}{{ end }}
{{- if not $.Values.trial.enabled }}
{{- if and $.Values.database.caSecret (has $role (list "planner" "scheduler")) }}
postgresql: [{name: {{ quote $.Values.database.caSecret }}, keys: [ca.crt]}]
{{- end }}
{{- if eq $role "scheduler" }}{{ with $.Values.nats }}
{{- if .tls.existingSecret }}
nats-tls: [{name: {{ quote .tls.existingSecret }}, keys: {{ append (.tls.mutual | ternary $pair list) "ca.crt" | toJson }}}]
{{- end }}
{{- if eq .auth.method "creds" }}
nats: [{name: {{ quote .auth.existingSecret }}, keys: [creds]}]
{{- end }}
{{- end }}{{ end }}
{{- end }}
{{- end -}}

{{/* These take $. */}}

{{- define "flowkeel.databaseVariables" -}}
{{- if .Values.trial.enabled -}}
FLOWKEEL_DATABASE: postgresql://flowkeel@{{ include "flowkeel.host" (list . "postgresql") }}:5432/flowkeel
PGPASSWORD: {{ include "flowkeel.trialPassword" (list . "postgresql") }}
{{- else -}}
FLOWKEEL_DATABASE: {{ include "flowkeel.fromSecret" (list .Values.database.existingSecret .Values.database.key) }}
{{- if .Values.database.caSecret }}
PGSSLMODE: verify-full
PGSSLROOTCERT: /etc/flowkeel/postgresql/ca.crt
{{- end }}
{{- end }}
{{- end -}}

{{- define "flowkeel.natsVariables" -}}
{{- with .Values.nats -}}
FLOWKEEL_NATS_REPLICAS: {{ $.Values.trial.enabled | ternary 1 (int .stream.replicas) }}
FLOWKEEL_NATS_MAX_AGE_S: {{ int64 .stream.maxAgeSeconds }}
FLOWKEEL_NATS_MAX_BYTES: {{ int64 .stream.maxBytes }}
{{- if $.Values.trial.enabled }}
FLOWKEEL_NATS: nats://{{ include "flowkeel.host" (list $ "nats") }}:4222
FLOWKEEL_NATS_USER: flowkeel
FLOWKEEL_NATS_PASSWORD: {{ include "flowkeel.trialPassword" (list $ "nats") }}
{{- else }}
{{- if contains "@" .url }}{{ fail "nats.url: expected no credentials, which would show in the Deployment; use nats.auth" }}{{ end }}
{{- if ne (eq .auth.method "none") (empty .auth.existingSecret) }}{{ fail "nats.auth: expected method and existingSecret together, found one of them" }}{{ end }}
{{- if and .tls.mutual (not .tls.existingSecret) }}{{ fail "nats.tls.mutual needs nats.tls.existingSecret" }}{{ end }}
FLOWKEEL_NATS: {{ quote .url }}
{{- if eq .auth.method "password" }}
FLOWKEEL_NATS_USER: {{ include "flowkeel.fromSecret" (list .auth.existingSecret "user") }}
FLOWKEEL_NATS_PASSWORD: {{ include "flowkeel.fromSecret" (list .auth.existingSecret "password") }}
{{- else if eq .auth.method "token" }}
FLOWKEEL_NATS_TOKEN: {{ include "flowkeel.fromSecret" (list .auth.existingSecret "token") }}
{{- else if eq .auth.method "creds" }}
FLOWKEEL_NATS_CREDENTIALS_FILE: /etc/flowkeel/nats/creds
{{- end }}
{{- if .tls.existingSecret }}
FLOWKEEL_NATS_TLS_CA: /etc/flowkeel/nats-tls/ca.crt
{{- end }}
{{- if .tls.mutual }}
FLOWKEEL_NATS_TLS_CERT: /etc/flowkeel/nats-tls/tls.crt
FLOWKEEL_NATS_TLS_KEY: /etc/flowkeel/nats-tls/tls.key
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list SECRET KEY). */}}
{{- define "flowkeel.fromSecret" -}}
{{ dict "valueFrom" (dict "secretKeyRef" (dict "name" (first .) "key" (last .))) | toJson }}
{{- end -}}
