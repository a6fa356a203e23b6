"""Servers that all tests share. A test that stops one starts it again, or makes its own."""

import asyncio
import os

import pytest

from flowkeel.store.open import open_store
from tests.support.servers import Nats, Postgres

# gRPC's fork handlers abort a child that is only going to exec. Nothing above imports grpc.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def nats_server():
    with Nats() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """A new, empty database."""
    url = postgres.start().create_database()
    yield url
    postgres.start().execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture
def nats_url(nats_server):
    """The shared NATS server, with no stream."""
    import nats

    async def delete_streams():
        async with await nats.connect(nats_server.start().url) as client:
            for stream in await client.jetstream().streams_info():
                await client.jetstream().delete_stream(stream.config.name)

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(delete_streams())
    return nats_server.url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """A new, empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite://{tmp_path}/flowkeel.db"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
async def store(database_url):
    opened = await open_store(database_url)
    yield opened
    await opened.close()
