"""A queue in which keys take turns, so that one with many items delays another by only one of them."""

from collections import OrderedDict, deque
from typing import Generic, TypeVar

Item = TypeVar("Item")


class FairQueue(Generic[Item]):
    def __init__(self) -> None:
        self.lines: OrderedDict[str, deque[Item]] = OrderedDict()  # none is empty

    def put(self, key: str, item: Item) -> None:
        self.lines.setdefault(key, deque()).append(item)

    def take(self, key: str | None = None) -> Item:
        """The oldest item of `key`, or of the key whose turn it is."""
        key = next(iter(self.lines)) if key is None else key
        line = self.lines.pop(key)
        item = line.popleft()
        if line:
            self.lines[key] = line
        return item
