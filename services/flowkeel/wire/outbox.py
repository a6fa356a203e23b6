"""The sending half of a batched stream."""

import asyncio
from collections import deque
from typing import Final, Generic, TypeVar

Item = TypeVar("Item")

# Under gRPC's default 4 MiB cap on a received message, which stubs in other languages keep.
BATCH_BYTES: Final = 2 * 1024 * 1024
_ITEM_OVERHEAD_BYTES: Final = 256
_UNHURRIED_S: Final = 0.01


class Outbox(Generic[Item]):
    """All that was put while the last batch was being sent goes in the next. It has one taker."""

    def __init__(self) -> None:
        self._items: deque[tuple[Item, int]] = deque()
        self._due = False  # `take` need not wait: a message is to go, or it is closed
        self._closed = False
        self._taker: asyncio.Future[None] | None = None
        self._timed = False  # a timer runs for unhurried items

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item, size_bytes: int = 0) -> None:
        self._items.append((item, size_bytes))
        if not self._due:
            self._wake()

    def put_unhurried(self, item: Item) -> None:
        """It is not worth a message of its own, so it waits a little for the next."""
        self._items.append((item, 0))
        if not self._due and not self._timed:
            self._timed = True
            asyncio.get_running_loop().call_later(_UNHURRIED_S, self._time_is_up)

    def close(self) -> None:
        self._closed = True
        self._wake()

    async def take(self) -> list[Item]:
        """Wait for an item, then take as many as fit one message. Empty once it is closed and drained."""
        if not self._due:
            self._taker = asyncio.get_running_loop().create_future()
            await self._taker
        items = self._items
        batch: list[Item] = []
        room = BATCH_BYTES
        while items and (not batch or items[0][1] <= room):
            item, size_bytes = items.popleft()
            batch.append(item)
            room -= size_bytes + _ITEM_OVERHEAD_BYTES
        self._due = self._closed or bool(items)
        return batch

    def _wake(self) -> None:
        self._due = True
        if self._taker and not self._taker.done():
            self._taker.set_result(None)

    def _time_is_up(self) -> None:
        self._timed = False
        if self._items:
            self._wake()
