# Flowkeel with a PostgreSQL and a NATS of its own. Each is one pod with no replica and no backup: not for production.
trial:
  enabled: true
  nats:
    # NATS's own default acknowledges at once and syncs every two minutes, so a power cut can lose events.
    # `always` syncs before it acknowledges. Runs never wait for NATS, so only events are slowed.
    syncInterval: always

common:
  replicas: 1

scheduler:
  resources:
    requests: {cpu: 100m, memory: 256Mi}
