import pytest

from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client
from tests.sdk.harness import Link


@pytest.fixture
async def engine():
    async with embedded("sqlite://:memory:") as running:
        yield running


@pytest.fixture
async def client(engine):
    async with Client(engine.address) as connected:
        yield connected


@pytest.fixture
async def link(engine):
    async with Link(engine.address) as opened:
        yield opened
