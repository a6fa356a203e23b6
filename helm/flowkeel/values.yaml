# docs/kubernetes.md explains these. values-trial.yaml needs nothing else, and values-full.yaml shows every option.

fullnameOverride: "" # the start of each object's name

image:
  repository: flowkeel # build it from the Dockerfile, and push it where your cluster can pull
  tag: "" # the chart's appVersion
  digest: "" # wins over the tag
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

ipFamily: IPv4 # of the pods' first addresses: IPv4 or IPv6

database:
  existingSecret: flowkeel-database
  key: url # holds postgresql://user:password@host:5432/name
  caSecret: "" # with ca.crt: verify the server's certificate and name

nats:
  url: nats://nats:4222 # several with commas; no credentials
  auth:
    method: none # or the keys that existingSecret holds: password (user, password), token, creds
    existingSecret: ""
  tls:
    existingSecret: "" # with ca.crt
    mutual: false # also show its tls.crt and tls.key
  stream: # apply when the scheduler creates the stream
    replicas: 1
    maxAgeSeconds: 604800
    maxBytes: 2147483648

# Authentication is always on. Without existingSecret the chart makes a token once, and keeps it.
serviceToken:
  existingSecret: ""
  key: token

# Between the services, and from clients and workers. Without existingSecret the chart makes a CA and certificates.
tls:
  enabled: false
  mutual: false # gRPC callers need a certificate too
  existingSecret: "" # with ca.crt, tls.crt and tls.key
  serverName: "" # a name in that certificate; by default NAME-scheduler.NAMESPACE.svc
  workerSecret: "" # with mutual and existingSecret: the workers' tls.crt and tls.key

serviceAccount:
  name: "" # an existing one; by default the chart makes one with no rights
  annotations: {}

# For every service and worker. Each can set any of these itself: maps are merged, and lists replaced.
common:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 6
    targetCpuPercent: 70
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  spread: # topology key: ScheduleAnyway or DoNotSchedule
    kubernetes.io/hostname: ScheduleAnyway
    topology.kubernetes.io/zone: ScheduleAnyway
  # After SIGTERM, a service goes on serving this long while its Service stops sending to it, and a worker
  # has this long to finish its tasks. Kubernetes allows 20 s more, for the hand-over and the exit.
  drainSeconds: 5
  env: {} # NAME: text, or NAME: {valueFrom: ...}. Each option of docs/configuration.md has a variable.
  envFrom: []
  volumes: []
  volumeMounts: []
  annotations: {} # of the Deployment
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {} # without a podAntiAffinity of yours, replicas prefer different nodes
  priorityClassName: ""
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

scheduler:
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  env:
    FLOWKEEL_MAX_LIVE_BYTES: 536870912 # refuse new runs well before the memory limit; raise the two together
  service: {type: ClusterIP, annotations: {}}

planner:
  resources:
    limits: {memory: 1Gi}

compensation: {}

gateway:
  enabled: true
  service: {type: ClusterIP, annotations: {}}

# workers:
#   orders:
#     apiKeySecret: orders-key # its api-key holds a key with the scope `worker`
#     image: example.com/shop/orders:7 # built FROM the Flowkeel image; by default that image itself
#     files: [/app/nodes.py]
#     configMap: "" # or mount the files from a ConfigMap, and name them without a folder
#     httpAllow: [] # hosts that core.http nodes may call
#     capacity: 256
#     drainSeconds: 25
workers: {}

ingress: # for the gateway
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {} # added to, or in place of, the chart's own for ingress-nginx

# Only Flowkeel's own pods, and the peers listed here, may connect.
networkPolicy:
  enabled: true
  grpcFrom: # to the scheduler
    - podSelector: {} # this namespace
  httpFrom: # to the gateway
    - namespaceSelector: {} # the whole cluster
  metricsFrom: # metrics need no key, and name tenants and workflows
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  egress:
    enabled: false # confine the services, but not workers, to one another, DNS and these rules
    rules: [] # must cover PostgreSQL, NATS and any trace collector

monitoring:
  serviceMonitor: {enabled: false, interval: 30s, labels: {}}
  prometheusRule: {enabled: false, labels: {}}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# One PostgreSQL pod and one NATS pod, in place of `database` and `nats`. See values-trial.yaml.
trial:
  enabled: false
  storageClassName: ""
  postgresql: {image: "postgres:17-alpine", storage: 4Gi}
  nats: {image: "nats:2.11-alpine", storage: 4Gi, syncInterval: always}
