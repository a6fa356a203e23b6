"""Every service in one process, on one port, still talking gRPC."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Final

import structlog

from flowkeel.bus.open import BusSettings
from flowkeel.hosting.host import Host, endpoint
from flowkeel.hosting.services import gateway
from flowkeel.hosting.settings import Security
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.serving.listening import check_exposure, reachable
from flowkeel.serving.logs import configure_logging
from flowkeel.serving.server import Server
from flowkeel.wire.channels import Endpoint

if TYPE_CHECKING:
    from flowkeel.gateway.serve import Gateway

_UNSECURED: Final = Security()


@dataclass(frozen=True)
class Embedded:
    server: Server
    endpoint: Endpoint  # with the service token, if there is one
    gateway: "Gateway | None" = None

    @property
    def address(self) -> str:
        return self.endpoint.address

    @property
    def http_address(self) -> str | None:
        return self.gateway.address if self.gateway else None

    async def mark_leaving(self) -> None:
        if self.gateway:
            await self.gateway.mark_leaving()
        await self.server.mark_leaving()


@asynccontextmanager
async def embedded(
    database_url: str,
    *,
    nats: str | None = None,
    listen: str = "127.0.0.1:0",
    http: str | None = None,
    security: Security = _UNSECURED,
    settings: SchedulerSettings | None = None,
) -> AsyncIterator[Embedded]:
    """It installs no signal handlers, and logs only warnings unless logging is already set up."""
    if not structlog.is_configured():
        configure_logging("warning")
    async with Host() as host:
        await host.open(listen, security, database_url=database_url, grace_s=0)
        yield await start_engine(host, security, settings or SchedulerSettings(), BusSettings(url=nats), http)


async def start_engine(
    host: Host, security: Security, settings: SchedulerSettings, nats: BusSettings, http: str | None
) -> Embedded:
    itself = endpoint(reachable(host.server.address), security)
    settings = replace(
        settings,
        planner=itself,
        compensation=itself,
        peer=itself,
        authentication_required=security.service_token is not None,
    )
    host.add_planner(settings.limits)
    host.add_compensation()
    await host.add_scheduler(settings, nats)
    await host.server.start()
    if http is None:
        return Embedded(host.server, itself)
    check_exposure(http, authenticated=security.service_token is not None)
    served = await host.enter_async_context(gateway(http, None, security, itself.address))
    return Embedded(host.server, itself, served)
