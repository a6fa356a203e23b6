"""Metrics and traces for as long as a process serves."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from flowkeel.hosting.settings import METRICS_IDS
from flowkeel.serving.metrics import active
from flowkeel.serving.trace_export import exporting_traces, installed_provider

if TYPE_CHECKING:
    from prometheus_client.core import Metric

    from flowkeel.scheduler.replica import Replica
    from flowkeel.sdk import Worker


@asynccontextmanager
async def observed(service: str, metrics: str | None, max_ids: int = METRICS_IDS) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if metrics:
            from flowkeel.serving.exposition import exposed

            await stack.enter_async_context(exposed(metrics, service, max_ids))
        stack.enter_context(exporting_traces(service))
        yield


def observe_replica(replica: "Replica") -> None:
    """Call before the replica has any work."""
    if metrics := active.get():
        from flowkeel.scheduler.telemetry.replica_metrics import measure

        measure(replica, metrics)
    if provider := installed_provider():
        from flowkeel.scheduler.telemetry.commit_hooks import watch_commits
        from flowkeel.scheduler.telemetry.tracing import RunSpans

        watch_commits(replica, RunSpans(provider).committed)


async def run_observed(worker: "Worker", metrics_address: str | None) -> None:
    def collect() -> Iterator["Metric"]:
        from flowkeel.serving.samples import reading

        connected, tasks, capacity = worker.load
        yield reading("worker_connected", "1 while a scheduler has accepted this worker.", connected)
        yield reading("worker_tasks", "Tasks that it runs, or whose results await acknowledgement.", tasks)
        yield reading("worker_capacity", "The most tasks that it runs at once.", capacity)

    async with observed("worker", metrics_address):
        if metrics := active.get():
            metrics.sources.append(collect)
            metrics.is_ready = lambda: worker.load[0]
        await worker.run()
