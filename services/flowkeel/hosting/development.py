"""`flowkeel dev`: the embedded engine, with a local database, NATS and worker."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Final

from flowkeel.bus.open import BusSettings
from flowkeel.hosting.host import Host
from flowkeel.hosting.local_nats import find_nats_server, local_nats
from flowkeel.hosting.settings import Security
from flowkeel.hosting.single_process import Embedded, start_engine
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.sdk import Worker
from flowkeel.sdk._nodes import AnyNode

DIRECTORY: Final = Path(".flowkeel")


@asynccontextmanager
async def development(
    listen: str,
    *,
    http: str | None,
    database_url: str | None,
    nats: BusSettings,
    nats_port: int,
    nodes: Sequence[AnyNode],
    security: Security,
    settings: SchedulerSettings,
    announce: Callable[..., None],
) -> AsyncIterator[Embedded]:
    """Once all is ready, `announce` gets the lines that tell the user where everything is."""
    facts = {}
    if not database_url:
        DIRECTORY.mkdir(mode=0o700, exist_ok=True)
        facts["Database"] = str(DIRECTORY / "flowkeel.db")
        database_url = f"sqlite://{DIRECTORY.resolve()}/flowkeel.db"
    async with Host() as host:
        await host.open(listen, security, database_url=database_url, grace_s=0)
        if nats.url:
            facts["Events"] = "go to the server that --nats names"
        elif program := find_nats_server():
            facts["Events"] = await host.enter_async_context(
                local_nats(program, DIRECTORY / "nats", nats_port)
            )
            nats = replace(nats, url=facts["Events"])
        else:
            facts["Events"] = "stay in this process: there is no --nats, and no nats-server on PATH"
        engine = await start_engine(host, security, settings, nats, http)
        if engine.http_address:
            facts["HTTP"] = f"{'https' if security.tls_cert else 'http'}://{engine.http_address}"
        if nodes:
            own = engine.endpoint
            await host.enter_async_context(Worker(nodes, own.address, api_key=own.token, tls=own.tls))
            facts["Nodes"] = ", ".join(sorted(node.declaration.type_id for node in nodes))
        announce(
            f"Flowkeel is ready at {engine.address}. Ctrl-C stops it.",
            *(f"  {name:<9} {fact}" for name, fact in facts.items()),
        )
        yield engine
