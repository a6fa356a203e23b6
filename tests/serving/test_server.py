import asyncio
import socket

import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from structlog.testing import capture_logs

from flowkeel.model.errors import FlowkeelError
from flowkeel.serving.auth import Authenticator
from flowkeel.serving.listening import check_exposure
from flowkeel.serving.server import LIVENESS, Server, ServerSettings
from flowkeel.serving.tls import ServerTls
from flowkeel.v1 import run_pb2, run_pb2_grpc
from flowkeel.wire.channels import Endpoint, Tls
from tests.serving.rig import TOKEN, Runs, call, health, outcome, serving
from tests.support.certificates import issue_certificates
from tests.support.servers import free_port


async def test_a_refusal_arrives_with_its_code_and_issues():
    async with serving() as server:
        with pytest.raises(FlowkeelError, match="é is wrong") as caught:
            await call(Endpoint(server.address), "GetRun", {"run_id": "refuse"})
    assert (caught.value.code, caught.value.issues[0].path) == ("validation_error", "a.b")


async def test_a_fault_is_logged_and_the_caller_learns_nothing_of_it():
    async with serving() as server:
        with capture_logs() as lines, pytest.raises(FlowkeelError) as caught:
            await call(Endpoint(server.address), "GetRun", {"run_id": "crash"})
    assert caught.value.code == "internal_error"
    assert "a fault" not in caught.value.message
    assert [(line["method"], line["exc_info"]) for line in lines] == [("GetRun", True)]


@pytest.mark.parametrize("method", ["GetRun", "Batch"])
async def test_bytes_that_are_no_message_are_refused(method):
    async with serving() as server:
        assert await outcome(call(Endpoint(server.address), method, b"\xff\xff")) == "validation_error"


async def test_a_message_past_grpcs_default_size_is_taken():
    async with serving() as server:
        assert await outcome(call(Endpoint(server.address), "GetRun", {"node_id": "n" * 9_000_000})) == "ok"


async def test_health_and_reflection_need_no_key():
    async with serving(authenticator=Authenticator(TOKEN)) as server:
        assert (
            await health(server.address)
            == await health(server.address, "flowkeel.v1.RunService")
            == "SERVING"
        )
        async with Endpoint(server.address).open() as channel:
            ask = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
            reply = await ask(iter([reflection_pb2.ServerReflectionRequest(list_services="")])).read()
        assert "flowkeel.v1.RunService" in [service.name for service in reply.list_services_response.service]

        await server.mark_leaving()
        await server.set_ready(True)
        assert (await health(server.address), await health(server.address, LIVENESS)) == (
            "NOT_SERVING",
            "SERVING",
        )


async def test_a_refused_stream_hears_why_whether_or_not_it_has_written():
    async with serving(authenticator=Authenticator(TOKEN)) as server:
        endpoint = Endpoint(server.address)
        assert {await outcome(call(endpoint, "Batch")) for _ in range(100)} == {"unauthenticated"}
        async with endpoint.open() as channel:
            silent = run_pb2_grpc.RunServiceStub(channel).Batch()
            assert await silent.code() == grpc.StatusCode.UNAUTHENTICATED


async def test_a_stream_is_closed_when_its_caller_leaves():
    runs = Runs()
    async with serving(runs) as server:
        reply = await call(Endpoint(server.address), "Batch", {"calls": [{"id": 7}]})
        await runs.stream_closed.wait()
    assert reply.replies[0].id == 7


@pytest.mark.parametrize(("finishes", "expected"), [(True, "ok"), (False, "service_unavailable")])
async def test_stopping_gives_open_calls_their_grace(finishes, expected):
    runs = Runs()
    async with serving(runs) as server:
        waiting = asyncio.create_task(outcome(call(Endpoint(server.address), "WaitRun")))
        await runs.entered.wait()
        if finishes:
            asyncio.get_running_loop().call_later(0.02, runs.release.set)
        await server.stop(30 if finishes else 0.02)
        assert await waiting == expected


async def test_no_call_outlives_a_stop():
    """The end of the process would cancel it, and gRPC would log that as an error."""

    class SlowToEnd(Runs):
        async def wait_run(self, request, caller):
            try:
                return await super().wait_run(request, caller)
            finally:
                self.stream_closed.set()
                await self.release.wait()

    runs, earlier = SlowToEnd(), asyncio.all_tasks()
    async with serving(runs) as server:
        waiting = asyncio.create_task(call(Endpoint(server.address), "WaitRun"))
        await runs.entered.wait()
        waiting.cancel()
        await asyncio.wait([waiting])
        await runs.stream_closed.wait()
        await server.stop(0.2)
        assert asyncio.all_tasks() == earlier


async def test_a_burst_of_calls_is_not_cancelled():
    async with serving() as server, Endpoint(server.address).open() as channel:
        get = run_pb2_grpc.RunServiceStub(channel).GetRun
        replies = await asyncio.gather(*(get(run_pb2.GetRunRequest()) for _ in range(1500)))
    assert len(replies) == 1500


async def test_a_port_is_never_shared_and_grpc_says_nothing_of_it(capfd):
    async with serving() as server:
        with pytest.raises(
            FlowkeelError, match=f"cannot listen on {server.address}: the port is already in use"
        ):
            Server(ServerSettings(server.address))
        with pytest.raises(OSError, match="in use"):
            socket.create_server(("127.0.0.1", int(server.address.split(":")[1])), reuse_port=True)
    assert capfd.readouterr().err == ""


async def test_a_server_that_never_started_gives_its_port_back():
    server = Server(ServerSettings())
    await server.stop()
    async with serving(listen=server.address) as second:
        assert await health(second.address) == "SERVING"


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
async def test_listening_beyond_loopback_needs_authentication(address):
    with pytest.raises(FlowkeelError, match="FLOWKEEL_SERVICE_TOKEN"):
        Server(ServerSettings(address))
    check_exposure(address, authenticated=True)


@pytest.mark.parametrize(
    "address", ["7470", ":7470", "localhost", "localhost:x", "localhost:65536", "localhost:²"]
)
async def test_a_malformed_address_is_refused(address):
    with pytest.raises(FlowkeelError, match="HOST:PORT"):
        Server(ServerSettings(address))


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return issue_certificates(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return issue_certificates(tmp_path_factory.mktemp("theirs"))


@pytest.mark.parametrize("mutual", [False, True])
async def test_tls_admits_only_whom_it_should(ours, theirs, mutual):
    clients = {
        "plaintext": None,
        "trusts another CA": Tls(theirs.ca, ours.certificate, ours.key),
        "expects another name": Tls(ours.ca, ours.certificate, ours.key, "elsewhere.invalid"),
        "no certificate": Tls(ours.ca),
        "another CA's certificate": Tls(ours.ca, theirs.certificate, theirs.key),
        "our certificate": ours,
    }
    async with serving(tls=ServerTls(ours.certificate, ours.key, ours.ca if mutual else None)) as server:
        admitted = [
            name
            for name, tls in clients.items()
            if await outcome(call(Endpoint(server.address, tls=tls), "GetRun")) == "ok"
        ]
    assert admitted == ([] if mutual else ["no certificate", "another CA's certificate"]) + [
        "our certificate"
    ]


async def test_the_plaintext_port_serves_health_and_nothing_else(ours):
    tls = ServerTls(ours.certificate, ours.key, ours.ca)
    async with serving(tls=tls, health_listen="127.0.0.1:0") as server:
        assert await health(server.health_address) == "SERVING"
        async with Endpoint(server.health_address).open() as channel:
            get = run_pb2_grpc.RunServiceStub(channel).GetRun(run_pb2.GetRunRequest())
            assert await get.code() == grpc.StatusCode.UNIMPLEMENTED


async def test_unusable_tls_files_are_refused_at_the_start(ours, theirs):
    for tls, cause in [
        (ServerTls(ours.certificate, theirs.key), "mismatch"),
        (ServerTls(ours.key, ours.key), "expected a PEM certificate"),
        (ServerTls(ours.certificate, ours.key, ours.key), "expected PEM certificates"),
        (ServerTls(ours.certificate, ours.key.with_name("absent")), "no such file"),
    ]:
        with pytest.raises(FlowkeelError, match=cause):
            Server(ServerSettings(tls=tls))


async def test_a_relay_waits_for_a_service_that_is_starting_and_passes_on_its_errors():
    behind = Endpoint(f"127.0.0.1:{free_port()}")
    async with serving(relay_to=behind, patience_s=30) as front:
        early = asyncio.create_task(outcome(call(Endpoint(front.address), "GetRun")))
        assert not (await asyncio.wait([early], timeout=0.15))[0]
        async with serving(listen=behind.address):
            assert await early == "ok"
            with pytest.raises(FlowkeelError, match="é is wrong") as caught:
                await call(Endpoint(front.address), "GetRun", {"run_id": "refuse"})
    assert caught.value.issues[0].path == "a.b"


async def test_a_relay_names_the_service_that_is_away():
    behind = Endpoint(f"127.0.0.1:{free_port()}")
    async with serving(relay_to=behind, patience_s=0) as front:
        with pytest.raises(FlowkeelError, match=f"RunService at {behind.address} is not answering") as caught:
            await call(Endpoint(front.address), "GetRun")
    assert caught.value.code == "upstream_unavailable"


async def test_services_with_different_tokens_do_not_blame_the_callers_key():
    async with (
        serving(authenticator=Authenticator("u" * 32)) as behind,
        serving(authenticator=Authenticator(TOKEN), relay_to=Endpoint(behind.address, TOKEN)) as front,
    ):
        with pytest.raises(FlowkeelError, match="the same FLOWKEEL_SERVICE_TOKEN"):
            await call(Endpoint(front.address, TOKEN), "GetRun")
