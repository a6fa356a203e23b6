"""A run in its owner's memory."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from flowkeel.engine import machine
from flowkeel.engine.effects import Effect
from flowkeel.engine.program import Program
from flowkeel.engine.state import RunState
from flowkeel.model.operator import OperatorAction
from flowkeel.model.records import Record
from flowkeel.scheduler.cluster.requests import Begin, Queued, Reply
from flowkeel.store.rows import BUSY, SummaryColumns


@dataclass(slots=True)
class Aside:
    """Why a run takes no step."""

    cause: str
    summary: SummaryColumns  # for its row, since its state may be only a stand-in
    program: Program  # its own, if that can be read
    is_terminated: bool
    held: Queued = field(default_factory=list)


class LiveRun:
    """`state` runs ahead of the store by the changes that are waiting for their commit."""

    __slots__ = (
        "aside",
        "changes",
        "consults",
        "discarded",
        "partition",
        "revision",
        "run_id",
        "size_bytes",
        "state",
        "stored",
        "tenant",
        "timer",
        "timer_due_ms",
        "to_reissue",
    )

    def __init__(
        self, state: RunState, tenant: str, partition: int, stored: SummaryColumns | None, size_bytes: int
    ) -> None:
        self.state = state
        self.run_id = state.run_id
        self.tenant = tenant
        self.partition = partition
        self.stored = stored  # None until the commit that creates it
        self.size_bytes = size_bytes
        self.revision: int | None = None
        self.changes = 0
        self.discarded = False
        self.aside: Aside | None = None
        self.consults: list[tuple[OperatorAction | None, Reply]] | None = None
        self.timer: asyncio.TimerHandle | None = None
        self.timer_due_ms: int | None = None
        self.to_reissue: Iterator[Effect] | None = None  # what did not fit into the last commit


class RunChange:
    """What one commit does to one run, and what must wait for that commit."""

    __slots__ = (
        "answers",
        "begins",
        "data",
        "due_at_ms",
        "effects",
        "first_sequence",
        "next_sequence",
        "records",
        "reissued",
        "run",
        "summary",
    )

    summary: SummaryColumns
    due_at_ms: int | None
    next_sequence: int

    def __init__(self, run: LiveRun, first_sequence: int) -> None:
        self.run = run
        self.first_sequence = first_sequence
        self.records: list[Record] = []
        self.effects: list[Effect] = []
        self.reissued: list[Effect] | None = None  # performed after `effects`, which it may repeat
        self.answers: list[tuple[Reply, Any]] = []
        self.begins: list[tuple[Reply, Begin, bool]] | None = None  # with whether the run existed
        self.data: bytes | None = None

    def seal(self) -> None:
        """Note where the run stands after exactly these records."""
        state = self.run.state
        self.next_sequence = state.next_sequence
        if aside := self.run.aside:
            self.summary, self.due_at_ms = aside.summary, None
            return
        now = machine.summary(state)
        self.due_at_ms = now.due_at_ms
        wake_at_ms = BUSY if now.busy else now.due_at_ms
        # The log's length reveals a lost tail. It is not noted while busy, or each step would write the row.
        stored = self.run.stored
        least_records = state.record_count if not now.busy else stored.least_records if stored else 0
        self.summary = SummaryColumns(
            now.status, now.compensation_status, now.attention, wake_at_ms, now.ended_at_ms, least_records
        )
