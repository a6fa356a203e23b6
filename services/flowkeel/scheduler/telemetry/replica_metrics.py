"""Attaches every kind of metric to a replica."""

from collections.abc import Iterator
from functools import partial
from time import perf_counter

from prometheus_client.core import Metric

from flowkeel.scheduler.replica import Replica
from flowkeel.scheduler.telemetry.backlog_metrics import Backlog
from flowkeel.scheduler.telemetry.commit_hooks import watch_commits
from flowkeel.scheduler.telemetry.run_metrics import RunMetrics
from flowkeel.scheduler.telemetry.task_metrics import TaskMetrics
from flowkeel.serving.metrics import Metrics
from flowkeel.serving.samples import counter, reading


def measure(replica: Replica, metrics: Metrics) -> None:
    runs = RunMetrics(metrics.max_ids)
    tasks = TaskMetrics(replica.task_router.brokers, metrics.max_ids)
    backlog = Backlog(replica, runs.workflows.labels)
    watch_commits(replica, runs.committed)
    replica.task_router.watch = tasks.watcher
    metrics.refreshes.append(backlog.refresh)
    metrics.sources += [partial(_health, replica), backlog.collect, runs.collect, tasks.collect]


def _health(replica: Replica) -> Iterator[Metric]:
    run_loop = replica.run_loop
    since = run_loop.group_commit.writing_since
    yield reading("partitions", "Partitions that this replica serves.", len(replica.router.open))
    reach = replica.router.reach
    yield reading("peers_unreachable", "Live schedulers that this one cannot reach.", len(reach.unreachable))
    yield reading("left_out", "1 while this replica holds no partitions for that reason.", reach.left_out)
    yield reading("live_runs", "Runs in memory.", replica.quotas.total_runs)
    yield reading("live_runs_limit", "The value of --max-live-runs.", replica.settings.max_live_runs)
    yield reading(
        "commit_pending_seconds",
        "How long the commit in flight has taken.",
        0 if since is None else perf_counter() - since,
    )
    yield counter(
        "schedule_refusals", "Scheduled starts that were refused.", (), {(): replica.schedules.refusals}
    )
    yield reading("publish_lag_rows", "Log rows that are not yet on NATS.", replica.publisher.lag_rows)
    yield reading("nats_up", "0 while events are not getting through.", replica.world.bus.connected)
    yield reading(
        "compensation_up",
        "0 while compensations wait for the compensation service.",
        not run_loop.compensation_client.stalled,
    )
