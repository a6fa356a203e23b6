{{- define "flowkeel.postgresqlContainer" -}}
env:
  - {name: PGDATA, value: /data/postgresql}
  - {name: POSTGRES_USER, value: flowkeel}
  - {name: POSTGRES_DB, value: flowkeel}
  - name: POSTGRES_PASSWORD
    {{- include "flowkeel.trialPassword" (list . "postgresql") | fromJson | toYaml | nindent 4 }}
readinessProbe:
  # By TCP, because the image first runs a server on its socket alone to set the database up.
  exec: {command: [pg_isready, --host=127.0.0.1, --username=flowkeel]}
  periodSeconds: 2
  timeoutSeconds: 5
volumeMounts:
  - {name: data, mountPath: /data}
  - {name: socket, mountPath: /var/run/postgresql}
  - {name: tmp, mountPath: /tmp}
{{- end -}}

{{- if .Values.trial.enabled }}
{{ include "flowkeel.trialServer" (dict
  "root" . "name" "postgresql" "port" 5432 "user" 70 "clients" (list "planner" "scheduler")
  "container" (include "flowkeel.postgresqlContainer" .)
  "volumes" (list (dict "name" "socket" "emptyDir" dict) (dict "name" "tmp" "emptyDir" dict))
) }}
{{- end }}
