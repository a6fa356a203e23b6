"""Reads runs' logs. Short ones share a query, and a long one comes in pages, so that it delays no other."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, TypeVar

from flowkeel.model.limits import MIB
from flowkeel.scheduler.background import persist
from flowkeel.scheduler.runs.loading.batched_reads import BatchedReads
from flowkeel.store.rows import LogRow
from flowkeel.store.runs import StoredRun
from flowkeel.store.store import Store

Result = TypeVar("Result")

_PAGE_BYTES: Final = MIB
_PAGES_AT_ONCE: Final = 2  # so that the database's other connections stay free


class LogReader:
    """If `patient`, each query is repeated until the database answers it."""

    def __init__(self, store: Store, *, patient: bool) -> None:
        self._outbox = store.outbox
        self._patient = patient
        self._turns = asyncio.Semaphore(_PAGES_AT_ONCE)
        self._paging: dict[tuple[str, int], asyncio.Future[StoredRun | None]] = {}
        self.heads = BatchedReads(store.runs.load)

    async def read(self, run_id: str) -> StoredRun | None:
        head = await self.query(partial(self.heads.get, run_id))
        return None if head is None else await self.rest_of(head)

    async def rest_of(self, head: StoredRun) -> StoredRun | None:
        """The whole log as it stood at `head`. Callers who want it at once share one copy."""
        if head.is_whole:
            return head
        key = (head.row.run_id, head.last_start)
        while shared := self._paging.get(key):
            await asyncio.wait([shared])
            if not shared.cancelled():
                return shared.result()
        shared = self._paging[key] = asyncio.get_running_loop().create_future()
        try:
            shared.set_result(await self._page_through(head))
            return shared.result()
        finally:
            del self._paging[key]
            shared.cancel()

    def query(self, attempt: Callable[[], Awaitable[Result]]) -> Awaitable[Result]:
        return persist(attempt) if self._patient else attempt()

    async def _page_through(self, head: StoredRun) -> StoredRun | None:
        stored = StoredRun(head.row, head.last_start, head.next_sequence, head.starts[:], head.chunks[:])
        while not stored.is_whole:
            rows = await self.query(partial(self._next_page, stored))
            if not rows:  # retention has deleted it meanwhile
                return None
            stored.starts += (row.first_record for row in rows)
            stored.chunks += (row.data for row in rows)
            await asyncio.sleep(0)  # a database in memory never yields
        return stored

    async def _next_page(self, stored: StoredRun) -> list[LogRow]:
        after = stored.starts[-1] if stored.starts else -1
        async with self._turns:
            return await self._outbox.page_of_run(stored.row.run_id, after, stored.last_start, _PAGE_BYTES)
