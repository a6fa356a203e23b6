"""Gives concurrency slots to the runs that queue for them. The store keeps the count, across replicas."""

import asyncio
from collections.abc import Iterable
from functools import partial

from flowkeel.engine.commands import Admit
from flowkeel.scheduler.background import persist
from flowkeel.scheduler.cluster.requests import Tell, ignore
from flowkeel.scheduler.cluster.router import Router
from flowkeel.store.store import Store


class ConcurrencySlots:
    def __init__(self, store: Store, router: Router) -> None:
        self._store = store
        self._router = router
        self._keys: dict[str, None] = {}
        self._touched = asyncio.Event()

    def touch(self, key: str) -> None:
        """A run has joined or left this key's queue."""
        self._keys[key] = None
        self._touched.set()

    async def run(self) -> None:
        while True:
            await self._touched.wait()
            self._touched.clear()
            keys, self._keys = list(self._keys), {}
            self._admit(await persist(partial(self._store.slots.admit, keys)))

    async def sweep(self) -> None:
        """Admit the runs that were missed because a replica died just after a slot was freed."""
        keys, admitted = await self._store.slots.stalled(sorted(self._router.open))
        for key in keys:
            self.touch(key)
        self._admit(admitted)

    def _admit(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            self._router.call(run_id, Tell([Admit()]), ignore)
