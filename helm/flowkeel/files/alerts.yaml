# Prometheus rules. docs/observability.md says what to do about each.
groups:
  - name: flowkeel-runs
    rules:
      - alert: FlowkeelUnwindNeedsOperator
        expr: sum by (namespace, job, tenant, workflow) (flowkeel_unwinds_owed{status!~"pending|running"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} runs of {{ $labels.tenant }}/{{ $labels.workflow }} have effects that were not undone."
      - alert: FlowkeelUnwindsUnfinished
        expr: sum by (namespace, job, tenant, workflow) (flowkeel_unwinds_owed{status=~"pending|running"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}/{{ $labels.workflow }} has had unfinished undos for an hour."
      - alert: FlowkeelRunsFailing
        expr: >-
          sum by (namespace, job, tenant, workflow) (rate(flowkeel_runs_ended_total{status="failed"}[10m]))
          / sum by (namespace, job, tenant, workflow) (rate(flowkeel_runs_ended_total[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.tenant }}/{{ $labels.workflow }} fail."
      - alert: FlowkeelRunsReachNoTerminal
        expr: >-
          sum by (namespace, job, tenant, workflow) (rate(flowkeel_runs_without_terminal_total[30m]))
          / sum by (namespace, job, tenant, workflow) (rate(flowkeel_runs_ended_total[30m])) > 0.9
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Nearly all runs of {{ $labels.tenant }}/{{ $labels.workflow }} complete with every terminal node skipped."
      - alert: FlowkeelRunsSetAside
        expr: sum by (namespace, job, tenant, workflow) (flowkeel_runs_set_aside) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} runs of {{ $labels.tenant }}/{{ $labels.workflow }} are set aside, and do not move."
      - alert: FlowkeelScheduleRefused
        expr: sum by (namespace, job) (increase(flowkeel_schedule_refusals_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A schedule's run was refused. The scheduler's log names the workflow and the cause."
      - alert: FlowkeelTimersLate
        expr: sum by (namespace, job) (flowkeel_runs_overdue) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs have a timer that is over a minute late."

  - name: flowkeel-tasks
    rules:
      - alert: FlowkeelTasksHaveNoWorker
        expr: >-
          sum by (namespace, job, tenant, node_type) (flowkeel_tasks_queued) > 0
          and sum by (namespace, job, tenant, node_type) (flowkeel_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} tasks of {{ $labels.tenant }}/{{ $labels.node_type }} wait, and no worker serves the type."
      - alert: FlowkeelTasksWaitLong
        expr: max by (namespace, job, tenant, node_type) (flowkeel_task_oldest_queued_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A task of {{ $labels.tenant }}/{{ $labels.node_type }} has waited {{ $value | humanizeDuration }}."
      - alert: FlowkeelCircuitOpen
        expr: max by (namespace, job, tenant, node_type) (max_over_time(flowkeel_circuit_open[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The circuit breaker of {{ $labels.tenant }}/{{ $labels.node_type }} keeps opening."

  - name: flowkeel-services
    rules:
      - alert: FlowkeelPartitionsUnserved
        # With every scheduler gone there is no sum, so the other services stand in with a zero.
        expr: >-
          (sum by (namespace, job) (flowkeel_partitions)
          or 0 * count by (namespace, job) (flowkeel_build_info{service!="worker"})) < 32
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Only {{ $value }} of the 32 partitions have a scheduler. The others' runs stand still."
      - alert: FlowkeelSchedulersCutOff
        expr: flowkeel_peers_unreachable > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach another scheduler, so one is left out. Its log has the cause."
      - alert: FlowkeelCommitStalled
        expr: flowkeel_commit_pending_seconds > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has waited {{ $value | humanizeDuration }} for the database."
      - alert: FlowkeelCommitsSlow
        expr: histogram_quantile(0.99, sum by (namespace, job, le) (rate(flowkeel_commit_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The slowest 1% of commits take {{ $value | humanizeDuration }}."
      - alert: FlowkeelEventsNotPublished
        expr: flowkeel_nats_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot publish to NATS. Its events wait in the database."
      - alert: FlowkeelPublishLag
        expr: sum by (namespace, job) (flowkeel_publish_lag_rows) > 50000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} log rows are not yet on NATS."
      - alert: FlowkeelCompensationAway
        expr: flowkeel_compensation_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Undos on {{ $labels.instance }} wait for the compensation service."
      - alert: FlowkeelSchedulerNearlyFull
        # One tenant is refused at half the limit.
        expr: flowkeel_live_runs / flowkeel_live_runs_limit > 0.4
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of --max-live-runs."
      - alert: FlowkeelInternalErrors
        expr: sum by (namespace, job) (rate(flowkeel_calls_total{code="INTERNAL"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Calls fail with internal_error. The services' logs have the cause.
      - alert: FlowkeelCountsStale
        expr: flowkeel_count_age_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot count runs in the database, so what it reports as owed is old."
      - alert: FlowkeelWorkerDisconnected
        expr: flowkeel_worker_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} has no scheduler."
