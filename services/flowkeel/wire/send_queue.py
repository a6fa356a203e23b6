"""The sending half of a batched stream."""

import asyncio
from collections import deque
from typing import Final, Generic, TypeVar

Item = TypeVar("Item")

# Under gRPC's default 4 MiB cap on a received message, which stubs in other languages keep.
BATCH_BYTES: Final = 2 * 1024 * 1024
_ITEM_OVERHEAD_BYTES: Final = 256
_UNHURRIED_S: Final = 0.01


class SendQueue(Generic[Item]):
    """All that was put while the last batch was being sent goes in the next. It has one taker."""

    def __init__(self) -> None:
        self._items: deque[tuple[Item, int]] = deque()
        self._due = asyncio.Event()  # a message is to go, or it is closed
        self._closed = False
        self._timed = False  # a timer runs for unhurried items

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item, size_bytes: int = 0) -> None:
        self._items.append((item, size_bytes))
        self._due.set()

    def put_unhurried(self, item: Item) -> None:
        """It is not worth a message of its own, so it waits a little for the next."""
        self._items.append((item, 0))
        if not self._timed and not self._due.is_set():
            self._timed = True
            asyncio.get_running_loop().call_later(_UNHURRIED_S, self._time_is_up)

    def close(self) -> None:
        self._closed = True
        self._due.set()

    async def take(self) -> list[Item]:
        """Wait for an item, then take as many as fit one message. Empty once it is closed and drained."""
        await self._due.wait()
        items = self._items
        batch: list[Item] = []
        room = BATCH_BYTES
        while items and (not batch or items[0][1] <= room):
            item, size_bytes = items.popleft()
            batch.append(item)
            room -= size_bytes + _ITEM_OVERHEAD_BYTES
        if not items and not self._closed:
            self._due.clear()
        return batch

    def _time_is_up(self) -> None:
        self._timed = False
        if self._items:
            self._due.set()
