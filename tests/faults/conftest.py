import pytest

from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client


@pytest.fixture
async def client():
    async with embedded("sqlite://:memory:") as engine, Client(engine.address) as connected:
        yield connected
