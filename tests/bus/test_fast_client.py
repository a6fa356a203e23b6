"""What Flowkeel assumes of nats-py's private parts. Run these before moving to another version."""

import asyncio
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

from flowkeel.bus.connect_options import connect_options
from flowkeel.bus.fast_client import FastClient
from flowkeel.bus.messages import windows
from flowkeel.bus.settings import BusSettings


def test_nats_py_is_pinned_to_the_version_under_test():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f"nats-py[nkeys]=={version('nats-py')}" in project["dependencies"]


async def test_the_servers_acknowledgements_skip_the_subscription(rig):
    await rig.bus()  # makes the stream
    acks = asyncio.Queue()
    client = FastClient(lambda some: [acks.put_nowait(ack) for ack in some])
    await client.connect(rig.url)
    subscription = await client.subscribe(f"{client.reply_prefix}*")
    await client.flush()
    client.publish_all(next(windows([rig.writer.row("t/a", *["node.started"] * 20)])), 7)
    assert [await acks.get() for _ in range(20)] == [(b"%d" % (n + 7), b"%d" % (n + 1)) for n in range(20)]
    assert subscription.pending_msgs == 0
    await client.close()


async def test_an_answer_is_read_once_wherever_a_read_ends(rig):
    heard = []
    client = FastClient(lambda some: heard.extend(int(number) for number, _ in some))
    await client.connect(rig.url)
    subscription = await client.subscribe(f"{client.reply_prefix}*")
    bodies = [b'{"stream":"S","seq":1}', b'{"stream":"S","seq":0,"duplicate": true}', b"\r\nMSG x 1 0\r\n"]
    bodies += [b'{"stream":"S", "seq":2}'] * 2
    data = b"".join(
        b"MSG %b%d 1 %d\r\n%b\r\n" % (client.reply_prefix.encode(), number, len(body), body)
        for number, body in enumerate(bodies)
    )
    for cut in range(len(data)):
        heard.clear()
        await client._ps.parse(data[:cut])
        await client._ps.parse(data[cut:])
        assert not {1, 2} & set(heard)
        while subscription.pending_msgs:
            heard.append(int((await subscription.next_msg()).subject.rpartition(".")[2]))
        assert sorted(heard) == [0, 1, 2, 3, 4]
    await client.close()


@pytest.mark.timeout(30)
async def test_closing_does_not_wait_for_a_frozen_server(rig, nats_server):
    client = FastClient(print)
    await client.connect(rig.url)
    nats_server.freeze()
    try:
        [messages] = windows([rig.writer.row("t/a", "node.started", payload={"x": "x" * 200_000})])
        client.publish_all(messages * 200, 0)  # more than the sockets hold
        await client.publish("unsent")
        client.abort()
        await client.close()
    finally:
        nats_server.thaw()
    assert client.is_closed


@pytest.mark.timeout(30)
async def test_closing_does_not_wait_for_a_tls_handshake():
    shaking = asyncio.Event()

    async def stall(reader, writer):
        writer.write(b'INFO {"tls_required":true,"max_payload":1024}\r\n')
        await reader.read(1)
        shaking.set()
        await reader.read()
        writer.close()

    async with await asyncio.start_server(stall, "127.0.0.1", 0) as server:
        client = FastClient(print)
        url = f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        connecting = asyncio.create_task(client.connect(url, **connect_options(BusSettings())))
        await shaking.wait()
        client.abort()
        await client.close()
        assert client.is_closed
        connecting.cancel()
        await asyncio.gather(connecting, return_exceptions=True)
