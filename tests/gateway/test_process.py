"""`flowkeel serve gateway` as a real process."""

import asyncio
import ssl

import aiohttp
import openwop_client
import pytest

from flowkeel.cli.serving.options import SecurityOptions
from flowkeel.hosting.single_process import embedded
from tests.gateway.support import ACCEPT, ECHO, HOST, TOKEN, Http
from tests.support.certificates import issue_certificates
from tests.support.cluster import FLOWKEEL, Process
from tests.support.servers import free_port


def gateway_process(directory, scheduler, *options):
    address = f"127.0.0.1:{free_port()}"
    command = [*FLOWKEEL, "serve", "gateway", "--listen", address, "--scheduler", scheduler, *options]
    return Process("gateway", command, directory, address=address)


async def test_the_openwop_client_follows_a_run_through_restarts(tmp_path, session):
    gates = [{"id": f"g{n}", "typeId": "core.approvalGate", "next": f"g{n + 1}"} for n in range(3)]
    scheduler = f"127.0.0.1:{free_port()}"

    def engine():
        return embedded(f"sqlite://{tmp_path}/flowkeel.db", listen=scheduler, http="127.0.0.1:0")

    async def read_up_to(event_type):
        while True:
            seen.append(await asyncio.to_thread(next, stream))
            if seen[-1].type == event_type:
                return

    async def accept(running, gate):
        """Through another gateway, while the one that is followed may be away."""
        await Http(session, f"http://{running.http_address}").post(f"{run}/interrupts/{gate}", ACCEPT)

    with gateway_process(tmp_path, scheduler) as gateway:
        http, seen = Http(session, f"http://{gateway.address}"), []
        async with engine() as running:
            await http.register({"id": "long", "nodes": [*gates, {"id": "g3", "typeId": "core.noop"}]})
            run = await http.start("long")
            client = openwop_client.OpenwopClient(http.url, "unused")
            stream = client.runs_events(run.removeprefix("/runs/"), stream_mode="debug")
            await read_up_to("node.suspended")
            for gate, stop in (("g0", gateway.kill), ("g1", gateway.terminate)):
                assert not await asyncio.to_thread(stop)
                await accept(running, gate)
                await asyncio.to_thread(gateway.start)
                await read_up_to("node.suspended")
        async with engine() as running:
            await accept(running, "g2")
            await read_up_to("run.completed")
            log = await asyncio.to_thread(client.runs_poll_events, seen[0].runId)

    assert seen == log.events and next(stream, None) is None
    assert "Traceback" not in gateway.log


async def test_mutual_tls_with_plaintext_probes_and_no_service_token(tmp_path, session):
    tls, probes = issue_certificates(tmp_path / "tls"), f"127.0.0.1:{free_port()}"
    security = SecurityOptions(TOKEN, tls.certificate, tls.key, tls.ca, tls.ca)
    options = [
        "--tls-cert",
        tls.certificate,
        "--tls-key",
        tls.key,
        "--tls-ca",
        tls.ca,
        "--tls-client-ca",
        tls.ca,
    ]
    options += ["--health-listen", probes, "--shutdown-delay-ms", 60_000]
    trusting, showing = (ssl.create_default_context(cafile=tls.ca) for _ in range(2))
    showing.load_cert_chain(tls.certificate, tls.key)

    async with (
        embedded("sqlite://:memory:", security=security) as engine,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=showing)) as secure,
    ):
        with gateway_process(tmp_path, engine.address, *options) as gateway:
            nobody, health = Http(secure, f"https://{gateway.address}"), Http(session, f"http://{probes}")
            assert await health.get("/readyz") == b"ok\n"
            assert await health.refusal("GET", "/runs") == (404, "not_found")
            assert await nobody.refusal("GET", "/runs") == (401, "unauthenticated")
            with pytest.raises(aiohttp.ClientError):
                await session.get(f"{nobody.url}/healthz", ssl=trusting)

            gateway.terminate(wait=False)
            while (await health.send("GET", "/readyz")).status == 200:
                pass
            http = nobody.with_key(TOKEN)
            await http.register(ECHO)
            reply = await http.post(f"{HOST}/runs", {"workflowId": "echo", "inputs": {"v": 1}, "wait": True})
            assert reply["result"]["outputs"] == {"say": {"v": 1}}
