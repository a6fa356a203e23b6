"""The parts of the store, over one database."""

import asyncio

import structlog

from flowkeel.store.catalog import Catalog
from flowkeel.store.database import Database
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.keys import KeyStore
from flowkeel.store.leases import Leases
from flowkeel.store.outbox import Outbox
from flowkeel.store.purge import Purge
from flowkeel.store.runs import Runs
from flowkeel.store.schedules import ScheduleStore
from flowkeel.store.slots import Slots
from flowkeel.store.task_queues import TaskQueues

log = structlog.get_logger()


class Store:
    """Every method of every part raises StoreUnavailable while the database is unreachable."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.runs = Runs(database)
        self.slots = Slots(database)
        self.leases = Leases(database)
        self.catalog = Catalog(database)
        self.keys = KeyStore(database)
        self.schedules = ScheduleStore(database)
        self.task_queues = TaskQueues(database)
        self.outbox = Outbox(database)
        self.purge = Purge(database)

    async def wait_until_usable(self) -> None:
        """A database that could be opened may still be waiting for its synchronous standby."""
        while True:
            try:
                await self.database.leases.fetch("SELECT 1")
                return
            except StoreUnavailable as error:
                log.warning("waiting for the database", cause=error.message)
            await asyncio.sleep(1)

    async def close(self) -> None:
        await self.database.close()
