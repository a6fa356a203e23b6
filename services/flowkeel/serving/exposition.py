"""The port that Prometheus scrapes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.metadata import version

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, generate_latest
from prometheus_client.core import Metric

from flowkeel.serving import listening
from flowkeel.serving.metrics import Metrics, active
from flowkeel.serving.samples import gauge

log = structlog.get_logger()


@dataclass
class _Snapshot:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        # The library's own registry has the process's memory and CPU, and whatever users' nodes measure.
        return [*self.families, *REGISTRY.collect()]


@asynccontextmanager
async def exposed(address: str, service: str, max_ids: int) -> AsyncIterator[str]:
    """Services that start inside this block report their metrics. Yields the address that was bound."""
    metrics = Metrics(max_ids)
    build = gauge("build_info", "Always 1.", ("service", "version"), {(service, version("flowkeel")): 1})

    async def scrape(_: web.Request) -> web.Response:
        for refresh in metrics.refreshes:
            await refresh()
        snapshot = _Snapshot([build, *(family for source in metrics.sources for family in source())])
        text = await asyncio.to_thread(generate_latest, snapshot)  # the slow part, which runs need not await
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def readiness(_: web.Request) -> web.Response:
        if metrics.is_ready is None:
            raise web.HTTPNotFound
        return web.Response(status=200 if metrics.is_ready() else 503)

    listening.check_free(address)
    host, port = listening.split_address(address)
    application = web.Application()
    application.router.add_get("/metrics", scrape)
    application.router.add_get("/readyz", readiness)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    token = active.set(metrics)
    try:
        await web.TCPSite(runner, host, port).start()
        address = listening.join_address(host, runner.addresses[0][1])
        log.info("metrics are exposed", url=f"http://{address}/metrics")
        yield address
    finally:
        active.reset(token)
        await runner.cleanup()
