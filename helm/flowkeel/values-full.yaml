# An example with every option on. The Secrets, hosts and labels that it names are yours to supply.
image:
  repository: example.com/platform/flowkeel
  pullSecrets: [registry]

database:
  existingSecret: flowkeel-database
  caSecret: postgresql-ca

nats:
  url: tls://nats.messaging.svc:4222
  auth: {method: password, existingSecret: flowkeel-nats}
  tls: {existingSecret: nats-tls, mutual: true}
  stream: {replicas: 3, maxBytes: 21474836480}

serviceToken:
  existingSecret: flowkeel-token

tls:
  enabled: true
  mutual: true
  existingSecret: flowkeel-certificate
  workerSecret: flowkeel-worker-certificate

common:
  spread: {kubernetes.io/hostname: DoNotSchedule}
  env:
    FLOWKEEL_LIMIT_VALUE_BYTES: 8388608 # here, because the planner and the scheduler must agree on limits

scheduler:
  autoscaling: {enabled: true, minReplicas: 3}
  env:
    FLOWKEEL_RETENTION: 90d

gateway:
  autoscaling: {enabled: true}

workers:
  orders:
    apiKeySecret: orders-key
    configMap: order-nodes
    files: [nodes.py]
    drainSeconds: 60
    autoscaling: {enabled: true, maxReplicas: 20}
  http:
    apiKeySecret: orders-key
    httpAllow: [api.example.com]
    capacity: 64

ingress:
  enabled: true
  className: nginx
  host: flowkeel.example.com
  tlsSecret: flowkeel-public-certificate
  annotations:
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600" # the longest wait for a result

networkPolicy:
  grpcFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}
  httpFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress-nginx}}
  egress:
    enabled: true
    rules:
      - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: databases}}}]
        ports: [{port: 5432}]
      - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: messaging}}}]
        ports: [{port: 4222}]

monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true}
