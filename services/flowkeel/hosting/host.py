"""One process's gRPC server and store, to which services are added."""

import asyncio
import os
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Final

from flowkeel.hosting.observing import observe_replica
from flowkeel.hosting.settings import Security
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import Limits
from flowkeel.serving.auth import Authenticator
from flowkeel.serving.key_service import KeyService
from flowkeel.serving.keys import KeyRing
from flowkeel.serving.server import Server, ServerSettings
from flowkeel.serving.tls import ServerTls, check_ca, check_pair
from flowkeel.store.newer_format import until_newer_format
from flowkeel.store.open import open_store, system_time_ms
from flowkeel.store.store import Store
from flowkeel.v1 import internal_pb2, key_pb2, workflow_pb2
from flowkeel.wire.channels import Endpoint, Tls

if TYPE_CHECKING:
    from flowkeel.bus.open import BusSettings
    from flowkeel.scheduler.settings import SchedulerSettings

WORKFLOW_SERVICE: Final = workflow_pb2.DESCRIPTOR.services_by_name["WorkflowService"]
# How long open calls get when a server stops. It is short, because workers must reach the next replica
# before that one gives up waiting for their tasks.
_GRACE_S: Final = 0.2


class Host(AsyncExitStack):
    """Leaving it stops all that was added. A service's code is imported only when it is added."""

    server: Server
    store: Store
    _keys: KeyRing | None = None

    async def open(
        self,
        listen: str,
        security: Security,
        *,
        database_url: str | None = None,
        health_listen: str | None = None,
        grace_s: float = _GRACE_S,
    ) -> None:
        settings = ServerSettings(listen, server_tls(security), health_listen)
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
        """Call it before the server starts. Leaving hands this replica's partitions to the others."""
        from flowkeel.bus.open import open_bus
        from flowkeel.hosting.scheduler import build_scheduler
        from flowkeel.scheduler.api.links import CompensationLink, PlannerLink
        from flowkeel.scheduler.cluster.peer_links import PeerLinks
        from flowkeel.scheduler.replica import World

        assert self._keys is not None
        await self.store.wait_until_usable()
        self.server.add(key_pb2.DESCRIPTOR.services_by_name["KeyService"], KeyService(self._keys))
        bus = await open_bus(nats)
        self.push_async_callback(bus.close)
        planner, compensation = PlannerLink(settings.planner), CompensationLink(settings.compensation)
        peers = PeerLinks(settings.peer)
        for link in (planner, compensation, peers):
            self.push_async_callback(link.close)
        world = World(self.store, bus, planner.get_plan, compensation.decide, peers, system_time_ms)
        replica_id = f"{system_time_ms():012x}{os.urandom(4).hex()}"  # ids sort by age
        replica, services = build_scheduler(replica_id, world, settings, planner)
        for service, implementation in services.items():
            self.server.add(service, implementation)
        reach = replica.router.reach
        reach.on_left_out_changed = lambda: replica.background.spawn(
            self.server.set_ready(not reach.left_out)
        )
        self.push_async_callback(replica.stop)
        await replica.start()
        observe_replica(replica)


def server_tls(security: Security) -> ServerTls | None:
    if security.tls_cert and security.tls_key:
        return ServerTls(security.tls_cert, security.tls_key, security.tls_client_ca)
    if security.tls_cert or security.tls_key or security.tls_client_ca:
        raise FlowkeelError("validation_error", "serving TLS needs both --tls-cert and --tls-key")
    return None


def endpoint(address: str, security: Security) -> Endpoint:
    """How this service calls another: over TLS if it has any TLS setting, showing its own certificate."""
    if own := server_tls(security):
        check_pair(own.certificate, own.key)
    if security.tls_ca:
        check_ca(security.tls_ca)
    tls = Tls(security.tls_ca, security.tls_cert, security.tls_key, security.tls_server_name)
    return Endpoint(address, security.service_token, None if tls == Tls() else tls)
