"""Batches reads of single runs into one query."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final, Generic, TypeVar

Found = TypeVar("Found")

_RUNS_PER_READ: Final = 256


class BatchedReads(Generic[Found]):
    """A request never joins a query in flight, so it sees all that was committed before it was made."""

    def __init__(self, read: Callable[[list[str]], Awaitable[dict[str, Found]]]) -> None:
        self._read = read
        self._wanted: list[tuple[str, asyncio.Future[Found | None]]] = []
        self._asked = asyncio.Event()
        self._most = _RUNS_PER_READ

    def get(self, run_id: str) -> asyncio.Future[Found | None]:
        found: asyncio.Future[Found | None] = asyncio.get_running_loop().create_future()
        self._wanted.append((run_id, found))
        self._asked.set()
        return found

    async def run(self) -> None:
        while True:
            await self._asked.wait()
            wanted, self._wanted = self._wanted[: self._most], self._wanted[self._most :]
            if not self._wanted:
                self._asked.clear()
            try:
                runs = await self._read(list(dict.fromkeys(run_id for run_id, _ in wanted)))
            except Exception as error:
                # The cause may be one run's row, and smaller reads let the others past it.
                self._most = max(len(wanted) // 2, 1)
                for _, found in wanted:
                    if not found.done():
                        found.set_exception(error)
                continue
            self._most = min(2 * self._most, _RUNS_PER_READ)
            for run_id, found in wanted:
                if not found.done():
                    found.set_result(runs.get(run_id))
