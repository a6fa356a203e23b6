"""Purges runs some time after they end. `store.purge` decides which are safe to delete."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import structlog

from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.rows import RunFilter
from flowkeel.store.store import Store

log = structlog.get_logger()

_BATCH: Final = 200
_REST_S: Final = 0.01  # between batches, so that commits always have the database first
_SOONEST_S: Final = 1
_LATEST_S: Final = 600


class Retention:
    def __init__(
        self, store: Store, keep_ms: int, owns: Callable[[int], bool], now_ms: Callable[[], int]
    ) -> None:
        self._store = store
        self._keep_ms = keep_ms
        self._owns = owns
        self._now_ms = now_ms

    async def run(self) -> None:
        while True:
            await asyncio.sleep(min(max(self._keep_ms / 10_000, _SOONEST_S), _LATEST_S))
            with suppress(StoreUnavailable):
                if purged := await self.sweep():
                    log.info("purged runs", count=purged)

    async def sweep(self) -> int:
        """One pass over the old runs. A child whose parent goes in this pass may wait for the next."""
        before_ms = self._now_ms() - self._keep_ms
        purged = 0
        tenant: str | None = ""
        while tenant := await self._store.purge.tenant_after(tenant or ""):
            purged += await self._sweep_tenant(tenant, before_ms)
        return purged

    async def _sweep_tenant(self, tenant: str, before_ms: int) -> int:
        wanted = RunFilter(tenant, created_before_ms=before_ms)
        purged, token = 0, ""
        while True:
            runs, token = await self._store.runs.list(wanted, token, _BATCH, oldest_first=True)
            ended = [run for run in runs if run.summary.ended_at_ms is not None]
            if mine := [run.run_id for run in ended if self._owns(run.partition)]:
                purged += len(await self._store.purge.delete(mine, before_ms))
            if not token:
                return purged
            await asyncio.sleep(_REST_S)
