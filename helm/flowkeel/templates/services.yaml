{{- range $component, $own := include "flowkeel.components" . | fromYaml }}
{{- if ne $own.role "worker" }}
{{- $protocol := eq $own.role "gateway" | ternary "http" "grpc" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "flowkeel.metadata" (list $ $component) | nindent 2 }}
  {{- with dig "service" "annotations" dict $own }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ dig "service" "type" "ClusterIP" $own }}
  selector:
    {{- include "flowkeel.selector" (list $ $component) | nindent 4 }}
  ports:
    - name: {{ $protocol }}
      port: {{ include "flowkeel.port" $component }}
      targetPort: {{ $protocol }}
      appProtocol: {{ $.Values.tls.enabled | ternary "https" $protocol }}
{{- end }}
{{- end }}
