"""Connections that are silent, slow, or would be taken by a proxy."""

import asyncio
import sys

import grpc
import pytest

from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client, FlowkeelError, Worker
from flowkeel.wire import channels
from flowkeel.wire.channels import Endpoint
from tests.network.nodes import echo
from tests.sdk.harness import one_step
from tests.support.cluster import Process
from tests.support.links import Link
from tests.support.servers import free_port

BUSY_SERVER = """
import asyncio, ctypes, sys
from flowkeel.serving.server import Server, ServerSettings
from flowkeel.v1 import run_pb2

class Busy:
    async def get_capabilities(self, request, caller):
        return run_pb2.GetCapabilitiesResponse()

    async def cancel_run(self, request, caller):
        ctypes.PyDLL(None).sleep(4)  # it holds the GIL as well as the event loop
        return run_pb2.CancelRunResponse(status="RUN_STATUS_CANCELLED")

async def main():
    server = Server(ServerSettings(sys.argv[1]))
    server.add(run_pb2.DESCRIPTOR.services_by_name["RunService"], Busy())
    await server.start()
    print("listening", flush=True)
    await asyncio.Future()

asyncio.run(main())
"""
# Well over what is needed, and under the 20 s that gRPC takes unless it is told otherwise.
SOONER_THAN_GRPC_S = 12


@pytest.fixture
async def engine():
    async with embedded("sqlite://:memory:") as running:
        yield running


async def test_a_worker_leaves_a_silent_connection_and_gives_up_on_a_silent_attempt(engine):
    with Link(engine.address) as far, Link(far.address) as near, Link() as void:
        void.silence()
        async with Worker([echo], near.address), asyncio.timeout(SOONER_THAN_GRPC_S):
            far.silence()
            for target in (void, engine):
                near.target, connections = target.address, near.connections
                while near.connections == connections:
                    await asyncio.sleep(0.02)
            far.cut()
            async with Client(engine.address) as client:
                await client.register(one_step("t.echo"))
                assert (await client.run("w")).status == "completed"


async def test_a_busy_server_keeps_its_clients(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with Process("busy", [sys.executable, "-c", BUSY_SERVER, address], tmp_path, ready="listening"):
        async with Client(address, patience_s=0) as client:
            assert await client.cancel("default/r1") == "cancelled"


async def test_a_message_gets_through_a_link_so_slow_that_it_holds_pings_up(engine, monkeypatch):
    monkeypatch.setattr(channels, "_OPTIONS", (*channels._OPTIONS, *channels.pings(100, 400)))  # to save time
    with Link(engine.address) as link:
        async with Client(link.address) as client:
            await client.register(one_step("core.identity"))
            link.slow(bytes_per_s=250_000)
            assert (await client.run("w", {"text": "x" * 240_000})).status == "completed"


@pytest.fixture
async def proxy(monkeypatch):
    """Notes what it is asked for, and connects to nothing."""
    asked = []

    async def refuse(reader, writer):
        asked.append((await reader.readline()).split()[1].decode())
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        for name in ("grpc_proxy", "no_grpc_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        yield asked


@pytest.mark.parametrize("form", ["127.0.0.1:{}", "localhost:{}", "dns:///localhost:{}", "ipv4:127.0.0.1:{}"])
async def test_a_call_to_this_machine_passes_the_proxy_by(engine, proxy, form):
    async with Client(form.format(engine.address.rpartition(":")[2])) as client:
        await client.register(one_step("core.identity"))
    assert proxy == []


async def test_a_client_takes_the_proxy_to_a_remote_address(proxy):
    async with Client("engine.invalid:7470", connect_timeout_s=0) as client:
        with pytest.raises(FlowkeelError, match="no Flowkeel server answered"):
            await client.register(one_step("core.identity"))
    assert set(proxy) == {"engine.invalid:7470"}


@pytest.mark.parametrize(
    "endpoint", [Endpoint("planner.internal:7471"), Endpoint("scheduler.shop.svc:7470", may_use_proxy=True)]
)
def test_services_and_callers_inside_the_cluster_have_the_proxy_turned_off(endpoint, monkeypatch):
    monkeypatch.setattr(grpc.aio, "insecure_channel", lambda _address, options: dict(options))
    assert endpoint.open()["grpc.enable_http_proxy"] == 0
