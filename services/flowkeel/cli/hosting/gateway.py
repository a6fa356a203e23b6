"""The HTTP gateway, as a client of the scheduler."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from flowkeel.cli.hosting.options import SecurityOptions
from flowkeel.cli.hosting.settings import endpoint
from flowkeel.gateway.serve import hosted
from flowkeel.serving.listening import check_exposure, check_free


@dataclass(frozen=True)
class Gateway:
    address: str

    async def mark_leaving(self) -> None:
        """It holds nothing to hand over."""


@asynccontextmanager
async def gateway(listen: str, scheduler: str, security: SecurityOptions) -> AsyncIterator[Gateway]:
    check_exposure(listen, authenticated=security.service_token is not None)
    check_free(listen)
    # Each request carries its own key. With the service token, a request with none would get every right.
    upstream = replace(endpoint(scheduler, security), token=None)
    async with hosted(listen, upstream) as served:
        yield Gateway(served.address)
