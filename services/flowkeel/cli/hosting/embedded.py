"""Every service in one process, on one port, still talking gRPC."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Final

import structlog

from flowkeel.bus.open import BusSettings
from flowkeel.cli.hosting.options import SecurityOptions
from flowkeel.cli.hosting.parts import Host
from flowkeel.cli.hosting.settings import endpoint
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.serving.listening import check_exposure, reachable
from flowkeel.serving.logs import configure_logging
from flowkeel.serving.server import Server
from flowkeel.wire.channels import Endpoint

if TYPE_CHECKING:
    from flowkeel.gateway.serve import Gateway

_UNSECURED: Final = SecurityOptions()


@dataclass(frozen=True)
class Engine:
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
    security: SecurityOptions = _UNSECURED,
    settings: SchedulerSettings | None = None,
) -> AsyncIterator[Engine]:
    """It installs no signal handlers, and logs only warnings unless logging is already set up."""
    if not structlog.is_configured():
        configure_logging("warning")
    async with Host() as host:
        await host.open(listen, security, database_url=database_url, grace_s=0)
        yield await start_engine(host, security, settings or SchedulerSettings(), BusSettings(url=nats), http)


async def start_engine(
    host: Host, security: SecurityOptions, settings: SchedulerSettings, nats: BusSettings, http: str | None
) -> Engine:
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
        return Engine(host.server, itself)
    from flowkeel.cli.hosting.gateway import gateway

    check_exposure(http, authenticated=security.service_token is not None)
    served = await host.enter_async_context(gateway(http, itself.address, security))
    return Engine(host.server, itself, served)
