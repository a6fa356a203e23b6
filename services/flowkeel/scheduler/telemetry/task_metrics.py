"""Task queues as they stand, and what became of the attempts that went through them."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Final, get_args

from prometheus_client.core import Metric

from flowkeel.scheduler.tasks.broker import Broker, Cause
from flowkeel.serving.samples import SLOW_S, ByUsersIds, Distribution, Labels, counter, gauge, histogram

_NODE_TYPE: Final = ("tenant", "node_type")
_OUTCOMES: Final = ("succeeded", "failed", *get_args(Cause))


class _TypeTally:
    __slots__ = ("ended", "seconds", "wait_seconds")

    def __init__(self) -> None:
        self.ended = dict.fromkeys(_OUTCOMES, 0)
        self.wait_seconds = Distribution(SLOW_S)
        self.seconds = Distribution(SLOW_S)


class TenantTasks:
    """Counts the starts and ends that one tenant's broker reports."""

    def __init__(self, tenant: str, types: ByUsersIds[_TypeTally]) -> None:
        self._tenant = tenant
        self._tally_of = types.of

    def started(self, type_id: str, waited_s: float) -> None:
        self._tally_of(self._tenant, type_id).wait_seconds.observe(waited_s)

    def ended(self, type_id: str, outcome: str, ran_s: float | None) -> None:
        tally = self._tally_of(self._tenant, type_id)
        tally.ended[outcome] += 1
        if ran_s is not None:
            tally.seconds.observe(ran_s)


class TaskMetrics:
    def __init__(self, brokers: Mapping[str, Broker], max_ids: int) -> None:
        self._brokers = brokers
        self._types = ByUsersIds(max_ids, _TypeTally)

    def watcher(self, tenant: str) -> TenantTasks:
        return TenantTasks(tenant, self._types)

    def collect(self) -> Iterator[Metric]:
        yield from self._queues()
        types = self._types
        yield counter(
            "tasks_ended",
            "Attempts that ended, by how.",
            (*_NODE_TYPE, "outcome"),
            types.each_by_word(lambda tally: tally.ended),
        )
        yield histogram(
            "task_wait_seconds",
            "From a task's joining its queue to its going to a worker.",
            _NODE_TYPE,
            types.each(lambda tally: tally.wait_seconds),
        )
        yield histogram(
            "task_seconds",
            "From a task's going to a worker to its result.",
            _NODE_TYPE,
            types.each(lambda tally: tally.seconds),
        )

    def _queues(self) -> Iterator[Metric]:
        now = asyncio.get_running_loop().time()
        queued: Counter[Labels] = Counter()
        workers: Counter[Labels] = Counter()
        open_circuits: Counter[Labels] = Counter()
        oldest: dict[Labels, float] = {}
        for tenant, broker in self._brokers.items():
            for type_id, queue in broker.queues.items():
                labels = self._types.labels(tenant, type_id)
                queued[labels] += sum(map(len, queue.waiting.values()))
                workers[labels] += len(queue.sessions)
                open_circuits[labels] += bool(queue.throttle and queue.throttle.is_open(now))
                since = min((attempt.queued_at for attempt in queue.heads()), default=now)
                oldest[labels] = max(oldest.get(labels, 0), now - since)
        yield gauge("tasks_queued", "Tasks that wait for a worker or a throttle.", _NODE_TYPE, queued)
        yield gauge("task_oldest_queued_seconds", "How long the oldest has waited.", _NODE_TYPE, oldest)
        yield gauge("workers", "Workers that take tasks of the type.", _NODE_TYPE, workers)
        yield gauge("circuit_open", "1 while the type's circuit breaker is open.", _NODE_TYPE, open_circuits)
