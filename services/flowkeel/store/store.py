"""The parts of the store, over one database."""

from flowkeel.store.catalog import Catalog
from flowkeel.store.database import Database
from flowkeel.store.keys import Keys
from flowkeel.store.leases import Leases
from flowkeel.store.outbox import Outbox
from flowkeel.store.purge import Purge
from flowkeel.store.runs import Runs
from flowkeel.store.schedules import Schedules
from flowkeel.store.slots import Slots
from flowkeel.store.task_queues import TaskQueues


class Store:
    """Every method of every part raises StoreUnavailable while the database is away."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.runs = Runs(database)
        self.slots = Slots(database)
        self.leases = Leases(database)
        self.catalog = Catalog(database)
        self.keys = Keys(database)
        self.schedules = Schedules(database)
        self.task_queues = TaskQueues(database)
        self.outbox = Outbox(database)
        self.purge = Purge(database)

    async def close(self) -> None:
        await self.database.close()
