"""`flowkeel serve`: each service as a process of its own."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import structlog

from flowkeel.bus.open import BusSettings
from flowkeel.hosting.host import WORKFLOW_SERVICE, Host, endpoint, server_tls
from flowkeel.hosting.settings import Security
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import Limits
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.serving.listening import is_wildcard, split_address
from flowkeel.serving.server import Server

if TYPE_CHECKING:
    from flowkeel.gateway.serve import Gateway

log = structlog.get_logger()


@asynccontextmanager
async def planner(
    listen: str, health_listen: str | None, security: Security, database_url: str, limits: Limits
) -> AsyncIterator[Server]:
    async with Host() as host:
        await host.open(listen, security, database_url=database_url, health_listen=health_listen)
        host.add_planner(limits)
        await host.server.start()
        yield host.server


@asynccontextmanager
async def compensation(listen: str, health_listen: str | None, security: Security) -> AsyncIterator[Server]:
    async with Host() as host:
        # Waiting would not help: its streams never end, and a scheduler repeats an unanswered request.
        await host.open(listen, security, health_listen=health_listen, grace_s=0)
        host.add_compensation()
        await host.server.start()
        yield host.server


@asynccontextmanager
async def scheduler(
    listen: str,
    health_listen: str | None,
    security: Security,
    database_url: str,
    *,
    advertise: str | None,
    nats: BusSettings,
    settings: SchedulerSettings,
) -> AsyncIterator[Server]:
    for address in (settings.planner.address, settings.compensation.address):
        split_address(address)
    async with Host() as host:
        await host.open(listen, security, database_url=database_url, health_listen=health_listen)
        own_address = advertise or host.server.address
        if is_wildcard(own_address):
            # Replicas are told apart by address, so two with this one would keep evicting each other.
            raise FlowkeelError(
                "validation_error",
                f"other replicas cannot reach {own_address}: give this one's address as --advertise",
            )
        host.server.add_relay(WORKFLOW_SERVICE, settings.planner)
        await host.add_scheduler(replace(settings, peer=endpoint(own_address, security)), nats)
        if not nats.url:
            log.warning("events stay in this process: give --nats to publish them")
        await host.server.start()
        yield host.server


def gateway(
    listen: str, health_listen: str | None, security: Security, scheduler: str
) -> AbstractAsyncContextManager["Gateway"]:
    from flowkeel.gateway.serve import hosted

    return hosted(
        listen, endpoint(scheduler, security), tls=server_tls(security), health_listen=health_listen
    )
