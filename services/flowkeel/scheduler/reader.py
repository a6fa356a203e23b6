"""Rebuilds runs from their stored logs. Any replica may: it sees only what is committed."""

import asyncio
from collections.abc import Callable
from typing import Final, NamedTuple

from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.records import Record, decode_records
from flowkeel.scheduler.core import machine
from flowkeel.scheduler.core.slices import Result, Sliced
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.pacer import Pacer
from flowkeel.scheduler.plans import Loaded, Plans
from flowkeel.scheduler.shared_reads import SharedReads
from flowkeel.store.rows import RunRow
from flowkeel.store.runs import StoredRun
from flowkeel.store.store import Store

_BYTES_LIKE_A_RECORD: Final = 512  # decoding these takes as long as applying one


class Rebuilt(NamedTuple):
    row: RunRow
    state: RunState
    size_bytes: int
    fault: Failure | None


def no_such_run(run_id: str) -> FlowkeelError:
    return FlowkeelError("not_found", f"there is no run {run_id}")


class Reader:
    def __init__(self, store: Store, plans: Plans) -> None:
        self._plans = plans
        self.pacer = Pacer()
        self.whole_runs = SharedReads(store.runs.load)

    def stored(self, run_id: str) -> asyncio.Future[StoredRun | None]:
        return self.whole_runs.get(run_id)

    async def records_of(self, stored: StoredRun) -> list[Record]:
        return await self.pacer.do(_decoded(stored))

    async def rebuilt(self, run_id: str) -> Rebuilt | None:
        stored = await self.stored(run_id)
        return None if stored is None else await self.rebuild(stored)

    async def rebuild(self, stored: StoredRun) -> Rebuilt:
        return await self.pacer.do(_rebuilt(stored, await self._plan_of(stored.row)))

    async def existing(self, run_id: str) -> Rebuilt:
        return await self.rebuild(await self._must_be_stored(run_id))

    async def shown(self, run_id: str, view: Callable[[Rebuilt], Sliced[Result]]) -> Result:
        """One job, so that no rebuilt run waits in memory for its view's turn."""

        def rebuild_and_show() -> Sliced[Result]:
            return (yield from view((yield from _rebuilt(stored, loaded))))

        stored = await self._must_be_stored(run_id)
        loaded = await self._plan_of(stored.row)
        return await self.pacer.do(rebuild_and_show())

    async def _must_be_stored(self, run_id: str) -> StoredRun:
        if stored := await self.stored(run_id):
            return stored
        raise no_such_run(run_id)

    async def _plan_of(self, row: RunRow) -> Loaded:
        return await self._plans.get(row.tenant, row.workflow_id, row.plan_digest)


def _decoded(stored: StoredRun) -> Sliced[list[Record]]:
    records = []
    for chunk in stored.chunks:
        yield 1 + len(chunk) // _BYTES_LIKE_A_RECORD
        records += decode_records(chunk)
    return records


def _rebuilt(stored: StoredRun, loaded: Loaded) -> Sliced[Rebuilt]:
    records = yield from _decoded(stored)
    state = yield from machine.rebuild(stored.row.run_id, loaded.program, records)
    return Rebuilt(stored.row, state, sum(map(len, stored.chunks)), loaded.fault)
