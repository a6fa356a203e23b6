"""The HTTP gateway, as a client of the scheduler."""

from contextlib import AbstractAsyncContextManager

from flowkeel.cli.serving.options import SecurityOptions
from flowkeel.cli.serving.settings import endpoint, server_tls
from flowkeel.gateway.serve import Gateway, hosted


def gateway(
    listen: str, scheduler: str, security: SecurityOptions, health_listen: str | None = None
) -> AbstractAsyncContextManager[Gateway]:
    return hosted(
        listen, endpoint(scheduler, security), tls=server_tls(security), health_listen=health_listen
    )
