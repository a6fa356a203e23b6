{{- define "flowkeel.natsContainer" -}}
command: [nats-server, --config, /etc/nats/nats.conf]
env:
  - name: PASSWORD
    {{- include "flowkeel.trialPassword" (list . "nats") | fromJson | toYaml | nindent 4 }}
readinessProbe:
  tcpSocket: {port: nats}
  periodSeconds: 2
volumeMounts:
  - {name: data, mountPath: /data}
  - {name: config, mountPath: /etc/nats, readOnly: true}
{{- end -}}

{{- if .Values.trial.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "flowkeel.metadata" (list . "nats") | nindent 2 }}
data:
  nats.conf: |
    port: 4222
    authorization {
      user: flowkeel
      password: $PASSWORD
    }
    jetstream {
      store_dir: "/data"
      # By default this is three quarters of what is free at each start, which soon leaves no room for the stream.
      max_file_store: {{ .Values.trial.nats.storage }}
      sync_interval: {{ quote .Values.trial.nats.syncInterval }}
    }
---
{{ include "flowkeel.trialServer" (dict
  "root" . "name" "nats" "port" 4222 "user" 10001 "clients" (list "scheduler")
  "container" (include "flowkeel.natsContainer" .)
  "volumes" (list (dict "name" "config" "configMap" (dict "name" (printf "%s-nats" (include "flowkeel.name" .)))))
) }}
{{- end }}
