"""Stops a process once a newer release has upgraded the database under it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Final

from flowkeel.model.errors import FlowkeelError
from flowkeel.store.database import Database
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.migrations import stored_format

_LOOK_EVERY_S: Final = 1.0


@asynccontextmanager
async def until_newer_format(database: Database) -> AsyncIterator[None]:
    """Cancels the block, and then raises the error with which this release would refuse to start."""
    try:
        async with asyncio.timeout(None) as limit:
            watcher = asyncio.create_task(_watch(database, limit))
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if limit.expired():
            raise watcher.result() from None
        raise


async def _watch(database: Database, limit: asyncio.Timeout) -> FlowkeelError:
    while True:
        await asyncio.sleep(_LOOK_EVERY_S)
        try:
            with suppress(StoreUnavailable):
                await database.general.transact(stored_format(database.place))
        except FlowkeelError as too_new:
            limit.reschedule(0)
            return too_new
