"""Callers who wait for a run's result or its next events. They go on waiting if the run is evicted."""

from collections.abc import Callable
from typing import Any, Final

from flowkeel.engine import views
from flowkeel.scheduler.cluster.requests import (
    Await,
    AwaitCompensated,
    AwaitEvents,
    Begin,
    Progress,
    Redo,
    Reply,
)
from flowkeel.scheduler.runs.live_run import RunChange
from flowkeel.store.rows import BUSY, SummaryColumns
from flowkeel.wire.enums import COMPENSATION_STATUS

_COMPENSATING: Final = ("pending", "running")

# What is awaited, who to tell, whether the run existed before its Begin, and the round it came in.
_Waiter = tuple[Await | Begin, Reply, bool, int]


class Waiters:
    def __init__(self) -> None:
        # By run. They are apart so that a step costs nothing to those who wait only for the end.
        self._for_events: dict[str, list[_Waiter]] = {}
        self._for_end: dict[str, list[_Waiter]] = {}
        self._round = 0

    def add(self, run_id: str, request: Await | Begin, reply: Reply, existed: bool = False) -> None:
        table = self._for_events if type(request) is AwaitEvents else self._for_end
        table.setdefault(run_id, []).append((request, reply, existed, self._round))

    def answer_or_add(self, change: RunChange, request: Await | Begin, reply: Reply, existed: bool) -> None:
        if progress := _progress(change, request, existed):
            reply(progress)
        else:
            self.add(change.run.run_id, request, reply, existed)

    def notify(self, change: RunChange) -> None:
        if self._for_events:
            _notify(self._for_events, change)
        if change.summary.ended_at_ms is not None:
            _notify(self._for_end, change)

    def redirect(self, moved: Callable[[str], bool]) -> None:
        for table in (self._for_events, self._for_end):
            for run_id in list(filter(moved, table)):
                for waiter in table.pop(run_id):
                    waiter[1](Redo.MAYBE_TAKEN)

    async def expire(self) -> None:
        """Answer those who have waited for two rounds. Callers who are still there ask again."""
        self._round += 1
        for table in (self._for_events, self._for_end):
            for run_id in list(table):
                for waiter in table.pop(run_id):
                    request, reply, existed, since = waiter
                    if since >= self._round - 1:
                        table.setdefault(run_id, []).append(waiter)
                    else:
                        reply(Progress("running", "none", existed) if type(request) is Begin else None)


def _notify(table: dict[str, list[_Waiter]], change: RunChange) -> None:
    run_id = change.run.run_id
    for waiter in table.pop(run_id, ()):
        if progress := _progress(change, waiter[0], waiter[2]):
            waiter[1](progress)
        else:
            table.setdefault(run_id, []).append(waiter)


def _is_compensating(summary: SummaryColumns) -> bool:
    """A busy run counts, since its status stays `none` until the compensation service has answered."""
    return summary.compensation_status in _COMPENSATING or summary.wake_at_ms == BUSY


def _progress(change: RunChange, request: Any, existed: bool) -> Progress | None:
    summary = change.summary
    ended = summary.ended_at_ms is not None
    kind = type(request)
    if kind is AwaitEvents:
        if change.next_sequence <= request.from_sequence and not (ended and request.until_end):
            return None
        records = change.data if change.first_sequence <= request.from_sequence else None
        return Progress(summary.status, summary.compensation_status, records=records)
    if kind is Begin and not request.wait:
        return Progress(summary.status, summary.compensation_status, existed)
    if not ended or (kind is AwaitCompensated and _is_compensating(summary)):
        return None
    result = views.result_message(change.run.state)
    result.compensation_status = COMPENSATION_STATUS.number[summary.compensation_status]
    return Progress(summary.status, summary.compensation_status, existed, result.SerializeToString())
