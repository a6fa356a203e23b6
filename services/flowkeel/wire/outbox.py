"""The sending half of a batched stream."""

import asyncio
from collections import deque
from typing import Final, Generic, TypeVar

Item = TypeVar("Item")

# Under gRPC's default 4 MiB cap on a received message, which stubs in other languages keep.
BATCH_BYTES: Final = 2 * 1024 * 1024
_ITEM_OVERHEAD_BYTES: Final = 256


class Outbox(Generic[Item]):
    """All that was put while the last batch was being sent goes in the next. There is no linger."""

    def __init__(self) -> None:
        self._items: deque[tuple[Item, int]] = deque()
        self._filled = asyncio.Event()
        self._closed = False

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item, size_bytes: int = 0) -> None:
        if not self._items:
            self._filled.set()
        self._items.append((item, size_bytes))

    def close(self) -> None:
        self._closed = True
        self._filled.set()

    async def take(self) -> list[Item]:
        """Wait for an item, then take as many as fit one message. Empty once it is closed and drained."""
        items = self._items
        while not items and not self._closed:
            self._filled.clear()
            await self._filled.wait()
        batch: list[Item] = []
        room = BATCH_BYTES
        while items and (not batch or items[0][1] <= room):
            item, size_bytes = items.popleft()
            batch.append(item)
            room -= size_bytes + _ITEM_OVERHEAD_BYTES
        return batch
