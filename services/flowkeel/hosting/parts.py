"""The steps from which each way of hosting is put together. All clean up through one exit stack."""

import asyncio
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Final

from flowkeel.cli.serving.options import SecurityOptions
from flowkeel.cli.serving.settings import server_settings
from flowkeel.hosting.observing import observe_replica
from flowkeel.model.limits import Limits
from flowkeel.serving.auth import Authenticator
from flowkeel.serving.key_service import KeyService
from flowkeel.serving.keys import KeyRing
from flowkeel.serving.server import Server
from flowkeel.store.newer_format import until_newer_format
from flowkeel.store.open import open_store
from flowkeel.store.store import Store
from flowkeel.v1 import internal_pb2, key_pb2, workflow_pb2

if TYPE_CHECKING:
    from flowkeel.bus.open import BusSettings
    from flowkeel.scheduler.settings import SchedulerSettings

WORKFLOW_SERVICE: Final = workflow_pb2.DESCRIPTOR.services_by_name["WorkflowService"]
# Short, since workers must reach the new owner of their tasks well within its own grace.
GRACE_S: Final = 0.2


class Host(AsyncExitStack):
    """One process's server, with its store if it has one. Each service's code is imported when added."""

    server: Server
    store: Store
    _keys: KeyRing | None = None

    async def open(
        self,
        listen: str,
        security: SecurityOptions,
        *,
        database_url: str | None = None,
        health_listen: str | None = None,
        grace_s: float = GRACE_S,
    ) -> None:
        settings = server_settings(listen, security, health_listen)
        if database_url is not None:
            self.store = await open_store(database_url)
            self.push_async_callback(self.store.close)
            await self.enter_async_context(until_newer_format(self.store.database))
            self._keys = KeyRing(self.store.keys, service_token=security.service_token)
            self.callback(asyncio.create_task(self._keys.run()).cancel)
        self.server = Server(settings, Authenticator(security.service_token, self._keys))
        self.push_async_callback(self.server.stop, grace_s)

    def add_planner(self, limits: Limits) -> None:
        from flowkeel.planner.service import Planner

        self.server.add(WORKFLOW_SERVICE, Planner(self.store, limits))

    def add_compensation(self) -> None:
        from flowkeel.compensation.service import Decider

        self.server.add(internal_pb2.DESCRIPTOR.services_by_name["UnwindService"], Decider())

    async def add_scheduler(self, settings: "SchedulerSettings", nats: "BusSettings") -> None:
        from flowkeel.bus.open import open_bus
        from flowkeel.scheduler.service import hosted

        assert self._keys is not None
        self.server.add(key_pb2.DESCRIPTOR.services_by_name["KeyService"], KeyService(self._keys))
        bus = await open_bus(nats)
        self.push_async_callback(bus.close)
        observe_replica(await self.enter_async_context(hosted(self.server, self.store, bus, settings)))
