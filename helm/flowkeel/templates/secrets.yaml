{{- /*
Made once. An upgrade reads each back from the cluster, and uninstalling leaves them, as it does the data.
*/}}
{{- $name := include "flowkeel.name" . }}
{{- $secrets := dict }}

{{- if not .Values.serviceToken.existingSecret }}
{{- $_ := set $secrets "service-token" (dict "token" (randAlphaNum 48)) }}
{{- end }}

{{- if .Values.trial.enabled }}
{{- /* NATS reads its password as configuration, in which a leading digit starts a number. */}}
{{- $_ := set $secrets "trial" (dict "postgresql" (randAlphaNum 32) "nats" (printf "p%s" (randAlphaNum 32))) }}
{{- end }}

{{- with .Values.tls }}
{{- if and (not .enabled) (or .mutual .existingSecret) }}{{ fail "tls.mutual and tls.existingSecret need tls.enabled" }}{{ end }}
{{- if and (not .existingSecret) (or .serverName .workerSecret) }}{{ fail "tls.serverName and tls.workerSecret need tls.existingSecret" }}{{ end }}
{{- if and .enabled (not .existingSecret) }}
{{- $hosts := list "localhost" }}
{{- range $service := list "scheduler" "gateway" }}
{{- $short := printf "%s-%s" $name $service }}
{{- $host := include "flowkeel.host" (list $ $service) }}
{{- $hosts = concat $hosts (list $short (trimSuffix ".svc" $host) $host (printf "%s.cluster.local" $host)) }}
{{- end }}
{{- $ca := genCAWithKey (printf "%s-ca" $name) 3650 (genPrivateKey "ecdsa") }}
{{- range $suffix, $names := dict "tls" $hosts "client-tls" list }}
{{- $issued := genSignedCertWithKey (printf "%s-%s" $name $suffix) nil $names 3650 $ca (genPrivateKey "ecdsa") }}
{{- $_ := set $secrets $suffix (dict "ca.crt" $ca.Cert "tls.crt" $issued.Cert "tls.key" $issued.Key) }}
{{- end }}
{{- /* The CA's key is kept nowhere, so the two certificates can only be made together. */}}
{{- if ne (empty (lookup "v1" "Secret" $.Release.Namespace (printf "%s-tls" $name))) (empty (lookup "v1" "Secret" $.Release.Namespace (printf "%s-client-tls" $name))) }}
{{- fail (printf "found only one of the Secrets %s-tls and %s-client-tls: delete it too, and both are made again" $name $name) }}
{{- end }}
{{- end }}
{{- end }}

{{- range $suffix, $fresh := $secrets }}
{{- $kept := lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s" $name $suffix) | dig "data" dict }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "flowkeel.metadata" (list $ $suffix) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{- range $key, $value := $fresh }}
  {{ $key }}: {{ get $kept $key | default (b64enc $value) | quote }}
  {{- end }}
{{- end }}
