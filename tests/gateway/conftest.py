import aiohttp
import pytest

from flowkeel.cli.serving.options import SecurityOptions
from flowkeel.hosting.single_process import embedded
from tests.gateway.support import ECHO, GATES, TOKEN, Http


@pytest.fixture
async def session():
    async with aiohttp.ClientSession() as opened:
        yield opened


@pytest.fixture
async def engine():
    async with embedded("sqlite://:memory:", http="127.0.0.1:0") as started:
        yield started


@pytest.fixture
async def http(engine, session):
    """With authentication off."""
    client = Http(session, f"http://{engine.http_address}")
    await client.register(ECHO, GATES)
    return client


@pytest.fixture
async def admin(session):
    """With authentication on, holding the service token."""
    security = SecurityOptions(service_token=TOKEN)
    async with embedded("sqlite://:memory:", http="127.0.0.1:0", security=security) as started:
        yield Http(session, f"http://{started.http_address}").with_key(TOKEN)
