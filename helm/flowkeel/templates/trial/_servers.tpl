{{/* Takes (list $ SERVER). */}}
{{- define "flowkeel.trialPassword" -}}
{{ include "flowkeel.fromSecret" (list (printf "%s-trial" (include "flowkeel.name" (first .))) (last .)) }}
{{- end -}}

{{/*
One server on a volume of its own, mounted at /data.
Takes a dict of root, name, port, user, clients (components), container and volumes.
*/}}
{{- define "flowkeel.trialServer" -}}
{{- $ := .root -}}
{{- $values := get $.Values.trial .name -}}
{{- $metadata := include "flowkeel.metadata" (list $ .name) -}}
{{- /* Another application's name, so that Flowkeel's own selectors pass it by. */ -}}
{{- $selector := dict "app.kubernetes.io/name" (printf "flowkeel-%s" .name) "app.kubernetes.io/instance" $.Release.Name | toJson -}}
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selector: {{ $selector }}
  ports: [{name: {{ .name }}, port: {{ .port }}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- $metadata | nindent 2 }}
spec:
  serviceName: {{ include "flowkeel.name" $ }}-{{ .name }}
  replicas: 1
  selector:
    matchLabels: {{ $selector }}
  template:
    metadata:
      labels: {{ $selector }}
    spec:
      {{- include "flowkeel.podBasics" $ | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ .user }}
        runAsGroup: {{ .user }}
        fsGroup: {{ .user }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ .name }}
          image: {{ quote $values.image }}
          ports: [{name: {{ .name }}, containerPort: {{ .port }}}]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- .container | nindent 10 }}
      volumes: {{ toJson .volumes }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $.Values.trial.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $values.storage }}}
{{- if $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ $selector }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .port }}}]
      from:
        {{- range .clients }}
        - podSelector:
            matchLabels:
              {{- include "flowkeel.selector" (list $ .) | nindent 14 }}
        {{- end }}
{{- end }}
{{- end -}}
