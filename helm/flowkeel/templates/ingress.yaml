{{- with .Values.ingress }}{{ if .enabled }}
{{- if not $.Values.gateway.enabled }}{{ fail "ingress.enabled needs gateway.enabled" }}{{ end }}
{{- $host := required "ingress.host: expected the gateway's public name" .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "flowkeel.metadata" (list $ "gateway") | nindent 2 }}
  {{- /* By itself, ingress-nginx takes bodies of 1 MiB and ends a wait for a result after a minute. */}}
  {{- $nginx := dict
    "nginx.ingress.kubernetes.io/proxy-body-size" "16m"
    "nginx.ingress.kubernetes.io/proxy-read-timeout" "86400"
    "nginx.ingress.kubernetes.io/backend-protocol" ($.Values.tls.enabled | ternary "HTTPS" "HTTP") }}
  annotations: {{ mergeOverwrite $nginx .annotations | toJson }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls: [{hosts: [{{ quote $host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "flowkeel.name" $ }}-gateway, port: {name: http}}
{{- end }}{{ end }}
