{{/* At most 40 characters, which leaves room for the longest suffix in a StatefulSet's 52. */}}
{{- define "flowkeel.name" -}}
{{- $name := .Values.fullnameOverride | default (contains "flowkeel" .Release.Name | ternary .Release.Name (printf "%s-flowkeel" .Release.Name)) -}}
{{- if gt (len $name) 40 -}}
{{- $name = printf "%s-%s" ($name | trunc 33 | trimSuffix "-") ($name | sha256sum | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "flowkeel.releaseSelector" -}}
app.kubernetes.io/name: flowkeel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "flowkeel.selector" -}}
{{ include "flowkeel.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* An object's name, namespace and labels. Takes (list $ COMPONENT). */}}
{{- define "flowkeel.metadata" -}}
{{- $ := first . -}}
name: {{ include "flowkeel.name" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "flowkeel.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "flowkeel.host" -}}
{{ include "flowkeel.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end -}}

{{/* Takes a port's name. */}}
{{- define "flowkeel.port" -}}
{{ get (dict "scheduler" 7470 "planner" 7471 "compensation" 7472 "health" 7479 "gateway" 7480 "metrics" 9470) . }}
{{- end -}}

{{/* Takes (list $ SERVICE). */}}
{{- define "flowkeel.address" -}}
{{ include "flowkeel.host" . }}:{{ include "flowkeel.port" (last .) }}
{{- end -}}

{{/* Every caller expects this one name, whatever it dials: no certificate can list pods' addresses. */}}
{{- define "flowkeel.serverName" -}}
{{ .Values.tls.serverName | default (include "flowkeel.host" (list . "scheduler")) }}
{{- end -}}

{{- define "flowkeel.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "flowkeel.name" .)) }}
{{- end -}}

{{- define "flowkeel.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}

{{/* YAML that maps each Deployment's component name to its values, laid over `common`, and its `role`. */}}
{{- define "flowkeel.components" -}}
{{- $all := dict -}}
{{- range $role := list "planner" "scheduler" "compensation" "gateway" -}}
  {{- $own := get $.Values $role -}}
  {{- if dig "enabled" true $own -}}
    {{- $_ := set $all $role (mergeOverwrite (deepCopy $.Values.common) (deepCopy $own) (dict "role" $role)) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $own := .Values.workers -}}
  {{- $_ := set $all (printf "worker-%s" $name) (mergeOverwrite (deepCopy $.Values.common) (dict "role" "worker" "drainSeconds" 25) (deepCopy $own)) -}}
{{- end -}}
{{- toYaml $all -}}
{{- end -}}
