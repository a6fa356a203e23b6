"""Rebuilds runs from their stored logs. Any replica may: it sees only what is committed."""

import asyncio
from typing import Final, NamedTuple

from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.records import Record, decode_records
from flowkeel.scheduler.core import machine
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.plans import Plans
from flowkeel.store.rows import RunRow
from flowkeel.store.runs import StoredRun
from flowkeel.store.store import Store

_RUNS_PER_READ: Final = 256


class Rebuilt(NamedTuple):
    row: RunRow
    state: RunState
    size_bytes: int
    fault: Failure | None


def no_such_run(run_id: str) -> FlowkeelError:
    return FlowkeelError("not_found", f"there is no run {run_id}")


def records_of(stored: StoredRun) -> list[Record]:
    return [record for chunk in stored.chunks for record in decode_records(chunk)]


class Reader:
    def __init__(self, store: Store, plans: Plans) -> None:
        self._store = store
        self._plans = plans
        self._wanted: list[tuple[str, asyncio.Future[StoredRun | None]]] = []
        self._asked = asyncio.Event()

    def stored(self, run_id: str) -> asyncio.Future[StoredRun | None]:
        """All that are asked for during one read share the next."""
        found: asyncio.Future[StoredRun | None] = asyncio.get_running_loop().create_future()
        self._wanted.append((run_id, found))
        self._asked.set()
        return found

    async def rebuilt(self, run_id: str) -> Rebuilt | None:
        stored = await self.stored(run_id)
        return None if stored is None else await self.rebuild(stored)

    async def rebuild(self, stored: StoredRun) -> Rebuilt:
        row = stored.row
        loaded = await self._plans.get(row.tenant, row.workflow_id, row.plan_digest)
        state = machine.rebuild(row.run_id, loaded.program, records_of(stored))
        return Rebuilt(row, state, sum(map(len, stored.chunks)), loaded.fault)

    async def existing(self, run_id: str) -> Rebuilt:
        if rebuilt := await self.rebuilt(run_id):
            return rebuilt
        raise no_such_run(run_id)

    async def run(self) -> None:
        while True:
            await self._asked.wait()
            wanted, self._wanted = self._wanted[:_RUNS_PER_READ], self._wanted[_RUNS_PER_READ:]
            if not self._wanted:
                self._asked.clear()
            try:
                runs = await self._store.runs.load(list(dict.fromkeys(run_id for run_id, _ in wanted)))
            except Exception as error:
                for _, found in wanted:
                    if not found.done():
                        found.set_exception(error)
                continue
            for run_id, found in wanted:
                if not found.done():
                    found.set_result(runs.get(run_id))
