{{- range $component, $own := include "flowkeel.components" . | fromYaml }}
{{- $selector := include "flowkeel.selector" (list $ $component) }}
{{- $folders := include "flowkeel.secretFolders" (list $ $own) | fromYaml }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "flowkeel.metadata" (list $ $component) | nindent 2 }}
  {{- with $own.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ int $own.replicas }}
  {{- end }}
  minReadySeconds: 5 # a new scheduler takes its share of partitions before the next old one leaves
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) $own.podLabels | toYaml | nindent 8 }}
      {{- with $own.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "flowkeel.podBasics" $ | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $own.drainSeconds 20 }}
      securityContext: {{ toJson $own.podSecurityContext }}
      {{- /* A preferred spread ignores every node that lacks one of its keys, as where there are no zones. */}}
      {{- $affinity := $own.affinity | default dict }}
      {{- if and (dig "spread" "kubernetes.io/hostname" "" $own) (not (hasKey $affinity "podAntiAffinity")) }}
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (fromYaml $selector)) }}
      {{- $_ := set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $apart))) }}
      {{- end }}
      {{- range $field, $value := set (pick $own "nodeSelector" "priorityClassName" "tolerations") "affinity" $affinity }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range $key, $otherwise := $own.spread }}
        - topologyKey: {{ quote $key }}
          whenUnsatisfiable: {{ $otherwise }}
          maxSkew: 1
          nodeTaintsPolicy: Honor # or a control-plane node counts as empty, and holds the others to one pod
          matchLabelKeys: [pod-template-hash] # so that a rollout does not count the pods that it replaces
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ $own.role }}
          image: {{ $own.image | default (include "flowkeel.image" $) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          {{- if eq $own.role "worker" }}
          {{- if not (or $own.files $own.httpAllow) }}{{ fail (printf "workers.%s: expected files or httpAllow, found neither" (trimPrefix "worker-" $component)) }}{{ end }}
          command: [flowkeel, worker]
          args:
            {{- range $own.httpAllow }}
            - {{ printf "--http-allow=%s" . | quote }}
            {{- end }}
            {{- range $own.files }}
            - {{ or (isAbs .) (not $own.configMap) | ternary . (printf "/etc/flowkeel/nodes/%s" .) | quote }}
            {{- end }}
          {{- else }}
          command: [flowkeel, serve, {{ $own.role }}]
          {{- end }}
          env:
            {{- include "flowkeel.env" (list $ $own) | trim | nindent 12 }}
          {{- with $own.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          {{- include "flowkeel.portsAndProbes" (list $ $own.role) | nindent 10 }}
          resources: {{ toJson $own.resources }}
          securityContext: {{ toJson $own.securityContext }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $folder, $_ := $folders }}
            - {name: {{ $folder }}, mountPath: /etc/flowkeel/{{ $folder }}, readOnly: true}
            {{- end }}
            {{- if $own.configMap }}
            - {name: nodes, mountPath: /etc/flowkeel/nodes, readOnly: true}
            {{- end }}
            {{- range $own.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $folder, $secrets := $folders }}
        - name: {{ $folder }}
          projected:
            sources:
              {{- range $secrets }}
              - secret:
                  name: {{ quote .name }}
                  items:
                    {{- range .keys }}
                    - {key: {{ . }}, path: {{ . }}}
                    {{- end }}
              {{- end }}
        {{- end }}
        {{- with $own.configMap }}
        - {name: nodes, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- range $own.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
