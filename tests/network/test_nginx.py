"""The manual's configuration, on a real nginx."""

import asyncio
import shutil
import socket
import ssl
from contextlib import suppress

import aiohttp
import pytest

from flowkeel.gateway.serve import hosted
from flowkeel.model.limits import MIB
from flowkeel.sdk import Client, Tls, Worker, node
from flowkeel.wire.channels import Endpoint
from tests.docs.pages import ROOT, blocks_of
from tests.network.nodes import echo
from tests.sdk.harness import one_step
from tests.support.certificates import issue_certificates
from tests.support.links import Link
from tests.support.servers import _missing, _Server, free_port


class Nginx(_Server):
    def __init__(self, schedulers, gateway):
        self._program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
        if not self._program:
            raise _missing("nginx", "nginx")
        super().__init__()
        self.address, self.https_address = f"127.0.0.1:{self.port}", f"127.0.0.1:{free_port()}"
        issued = issue_certificates(self.directory / "tls")
        self.tls = Tls(ca=issued.ca)
        [text] = [each.text for each in blocks_of(ROOT / "docs" / "network.md") if each.language == "nginx"]
        for shown, ours in {
            "10.0.0.11:7470": schedulers[0],
            "10.0.0.12:7470": schedulers[1],
            "10.0.0.21:7480": gateway,
            "listen 7470": f"listen {self.address}",
            "listen 443": f"listen {self.https_address}",
            "flowkeel.pem": issued.certificate,
            "flowkeel.key": issued.key,
        }.items():
            assert shown in text
            text = text.replace(shown, str(ours))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        process = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
        (self.directory / "nginx.conf").write_text(f"{process} http {{ access_log off; {folders}\n{text}}}")

    def close(self):
        self.kill()  # a graceful stop would wait for the streams
        super().close()

    def _command(self):
        return [self._program, "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"]

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1):
            return True
        return False


@pytest.fixture
async def nginx(pair):
    schedulers = [each.address for each in pair.cluster.schedulers]
    async with hosted("127.0.0.1:0", Endpoint(schedulers[0])) as gateway:
        with Nginx(schedulers, gateway.address) as server:
            yield server


async def test_streams_and_requests_carry_more_than_nginx_allows_by_default(nginx):
    definition = one_step("t.echo", "echo", inputs={"text": "{{ inputs.text }}"})
    inputs = {"text": "x" * (3 * MIB // 2)}
    trusting = ssl.create_default_context(cafile=nginx.tls.ca)
    async with (
        Worker([echo], nginx.address, tls=nginx.tls),
        Client(nginx.address, tls=nginx.tls, patience_s=0) as client,
        aiohttp.ClientSession(f"https://{nginx.https_address}", raise_for_status=True) as session,
    ):
        await client.register(definition)
        assert (await client.run("echo", inputs)).outputs["step"] == inputs
        started = await session.post("/runs", json={"workflowId": "echo", "inputs": inputs}, ssl=trusting)
        run_id = (await started.json())["runId"].replace("/", "~2F")
        stream = await session.get(f"/runs/{run_id}/events", ssl=trusting)
        assert "event: run.completed" in await stream.text()


async def test_a_worker_leaves_a_scheduler_whose_host_has_vanished(pair):
    address = pair.cluster.address
    with (
        Link(address) as far,
        Link(far.address) as vanishing,
        Link() as other,
        Nginx([vanishing.address, other.address], other.address) as nginx,
    ):
        async with Worker([echo], nginx.address, tls=nginx.tls), pair.cluster.client() as client:
            far.silence()
            vanishing.target, other.target = None, address
            while not other.connections:
                await asyncio.sleep(0.02)
            await client.register(one_step("t.echo"))
            assert (await client.run("w")).status == "completed"


async def test_events_results_and_workers_outlive_a_scheduler(pair, nginx):
    began, may_end, attempts = asyncio.Event(), asyncio.Event(), []

    @node("t.hold")
    async def hold():
        attempts.append(1)
        began.set()
        await may_end.wait()

    async def follow(run_id, following):
        seen = []
        async for event in client.events(run_id):
            seen.append(event)
            following.set()
        return [event.sequence for event in seen] == list(range(len(seen))), seen[-1].type

    victim = pair.cluster.schedulers[1]
    async with Worker([hold], nginx.address, tls=nginx.tls), Client(nginx.address, tls=nginx.tls) as client:
        await client.register(one_step("t.hold", "holds"))
        run = await client.start("holds", idempotency_key=pair.key_on(victim))
        await began.wait()
        # nginx takes the schedulers in turn, so half of these are on each. It allows 128 by default.
        marks = [asyncio.Event() for _ in range(150)]
        followers = asyncio.gather(*(follow(run.run_id, mark) for mark in marks))
        result = asyncio.create_task(client.result(run.run_id))
        for mark in marks:
            await mark.wait()

        victim.kill()
        await pair.shared_among(pair.cluster.schedulers[0])
        may_end.set()

        assert set(await followers) == {(True, "run.completed")}
        assert ((await result).status, attempts) == ("completed", [1])
