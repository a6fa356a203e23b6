"""Does long work a slice at a time, so that it holds up neither other runs nor the lease."""

import asyncio
from typing import Final, cast

from flowkeel.engine.step import Result, Sliced

_SLICE: Final = 128
_LARGE: Final = 4096


class Pacer:
    """Small jobs never wait. Large ones go one at a time, since each holds a large run in memory."""

    def __init__(self) -> None:
        self._large = asyncio.Lock()

    async def do(self, work: Sliced[Result]) -> Result:
        try:
            done = 0
            while (done := done + _slice_of(work)) < _LARGE:
                await asyncio.sleep(0)
            async with self._large:
                while True:
                    await asyncio.sleep(0)
                    _slice_of(work)
        except StopIteration as end:
            return cast(Result, end.value)


def _slice_of(work: Sliced[Result]) -> int:
    size = 0
    while size < _SLICE:
        size += next(work)
    return size
