"""Runs that have not ended or that need a person, counted in the database, where evicted ones are too."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import monotonic
from typing import Final

from prometheus_client.core import Metric

from flowkeel.model.attention import DEAD_LETTER, OWES_UNDO, SET_ASIDE, WAITS_FOR_INPUT
from flowkeel.scheduler.replica import Replica
from flowkeel.scheduler.telemetry.run_metrics import WORKFLOW
from flowkeel.serving.samples import OTHER, Labels, gauge, reading
from flowkeel.store import run_counts
from flowkeel.store.errors import StoreUnavailable

_OVERDUE_MS: Final = 60_000
_SCRAPE_PATIENCE_S: Final = 2.0
_REST_PER_SECOND_COUNTING: Final = 20
_NOBODY: Final = (OTHER, OTHER)


class Backlog:
    """Each replica counts its own partitions, so that sums over replicas are right."""

    def __init__(self, replica: Replica, labels: Callable[[str, str], Labels]) -> None:
        self._replica = replica
        self._labels = labels
        self._open: list[run_counts.OpenRuns] = []
        self._needy: list[run_counts.AttentionCount] = []
        self._counting: asyncio.Task[None] | None = None
        self._counted_at = self._rest_until = monotonic()

    async def refresh(self) -> None:
        """However often it is scraped, the database spends little time on it. A slow count is not awaited."""
        if (self._counting is None or self._counting.done()) and monotonic() >= self._rest_until:
            self._counting = self._replica.background.spawn(self._count())
        if self._counting:
            await asyncio.wait([self._counting], timeout=_SCRAPE_PATIENCE_S)

    async def _count(self) -> None:
        world, partitions = self._replica.world, sorted(self._replica.router.open)
        began = monotonic()
        with suppress(StoreUnavailable):  # the last counts stand, so alerts do not clear in an outage
            self._open = await run_counts.open_runs(
                world.store.database, partitions, world.now_ms() - _OVERDUE_MS
            )
            self._needy = await run_counts.attention_counts(world.store.database, partitions)
            self._counted_at = now = monotonic()
            self._rest_until = now + (now - began) * _REST_PER_SECOND_COUNTING

    def collect(self) -> Iterator[Metric]:
        yield from self._open_runs()
        yield from self._needy_runs()
        yield reading(
            "count_age_seconds", "Since runs were counted in the database.", monotonic() - self._counted_at
        )

    def _open_runs(self) -> Iterator[Metric]:
        now_ms = self._replica.world.now_ms()
        by_status: Counter[Labels] = Counter({(*_NOBODY, "running"): 0})
        overdue: Counter[Labels] = Counter({_NOBODY: 0})
        oldest: dict[Labels, float] = {_NOBODY: 0}
        for row in self._open:
            labels = self._labels(row.tenant, row.workflow_id)
            by_status[*labels, row.status] += row.runs
            overdue[labels] += row.overdue
            oldest[labels] = max(oldest.get(labels, 0), (now_ms - row.oldest_created_at_ms) / 1000)
        yield gauge("runs_open", "Runs that have not ended.", (*WORKFLOW, "status"), by_status)
        yield gauge("run_oldest_open_seconds", "The age of the oldest of them.", WORKFLOW, oldest)
        yield gauge("runs_overdue", "Runs whose timer is over a minute late.", WORKFLOW, overdue)

    def _needy_runs(self) -> Iterator[Metric]:
        owed: Counter[Labels] = Counter({(*_NOBODY, "manual"): 0})
        dead: Counter[Labels] = Counter({_NOBODY: 0})
        asking: Counter[Labels] = Counter({_NOBODY: 0})
        aside: Counter[Labels] = Counter({_NOBODY: 0})
        for row in self._needy:
            labels = self._labels(row.tenant, row.workflow_id)
            if row.attention & OWES_UNDO:
                owed[*labels, row.compensation_status] += row.runs
            if row.attention & DEAD_LETTER:
                dead[labels] += row.runs
            if row.attention & WAITS_FOR_INPUT:
                asking[labels] += row.runs
            if row.attention & SET_ASIDE:
                aside[labels] += row.runs
        yield gauge("unwinds_owed", "Runs with effects still to undo.", (*WORKFLOW, "status"), owed)
        yield gauge("dead_letters", "Failed runs that were neither resumed nor undone.", WORKFLOW, dead)
        yield gauge("runs_awaiting_people", "Runs with an open approval or question.", WORKFLOW, asking)
        yield gauge("runs_set_aside", "Runs that the scheduler cannot read or failed on.", WORKFLOW, aside)
