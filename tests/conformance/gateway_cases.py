"""The same public cases, through the gateway with the unmodified `openwop-client` package.

Only what OpenWOP has no call for, registering and making keys, still goes over gRPC.
"""

import asyncio
from types import SimpleNamespace
from uuid import uuid4

import aiohttp
import openwop_client as wop
import pytest

from flowkeel.gateway.serve import hosted
from flowkeel.sdk import FlowkeelError
from flowkeel.wire.channels import Endpoint
from tests.conformance.openwop_cases import *  # noqa: F403
from tests.conformance.openwop_host import TOKEN, Host, refusal_of, serving_fixtures
from tests.conformance.openwop_nodes import PREFIX, performed

# As EXPECTED.md has them.
STATUSES = {
    "validation_error": 400,
    "forbidden": 403,
    "idempotency_key_mismatch": 409,
    "run_terminal": 409,
    "interrupt_already_resolved": 409,
}


class StandardCalls:
    """What the cases ask of a client, each answered by OpenWOP's own calls."""

    def __init__(self, url, key, grpc_client):
        self.url = url
        self.standard = wop.OpenwopClient(url, key)
        self.register, self.validate = grpc_client.register, grpc_client.validate
        self.create_key = grpc_client.create_key

    async def call(self, name, *arguments, **options):
        try:
            return await asyncio.to_thread(getattr(self.standard, name), *arguments, **options)
        except wop.WopError as refused:
            assert refused.status == STATUSES[refused.envelope.error], refused
            raise FlowkeelError(refused.envelope.error, refused.envelope.message) from None

    async def start(self, workflow_id, inputs=None, *, configurable=None, idempotency_key=None):
        options = configurable and wop.RunConfigurable(run=configurable["run"])
        request = wop.CreateRunRequest(workflow_id, inputs, configurable=options)
        created = await self.call("runs_create", request, idempotency_key=idempotency_key)
        return SimpleNamespace(run_id=created.runId)

    async def cancel(self, run_id):
        assert (await self.call("runs_cancel", run_id)).status in ("cancelling", "cancelled")

    async def resolve(self, run_id, value, *, node_id):
        await self.call("interrupts_resolve_by_run", run_id, node_id, wop.ResolveInterruptRequest(value))

    async def fork(self, run_id, mode, *, from_sequence):
        forked = await self.call("runs_fork", run_id, wop.ForkRunRequest(from_sequence, mode))
        return SimpleNamespace(run_id=forked.runId)

    async def events(self, run_id):
        stream = self.standard.runs_events(run_id, stream_mode="debug")
        while event := await asyncio.to_thread(next, stream, None):
            yield event

    async def result(self, run_id):
        return [event async for event in self.events(run_id)][-1]

    async def list_events(self, run_id):
        events = (await self.call("runs_poll_events", run_id)).events
        return SimpleNamespace(
            events=[SimpleNamespace(type=e.type, node_id=e.nodeId, payload=e.payload) for e in events]
        )

    async def get_run(self, run_id):
        """A snapshot has no outputs, so those come from the events."""
        snapshot = await self.call("runs_get", run_id)
        events = (await self.list_events(run_id)).events
        endings = [event.payload for event in events if event.type in ("run.completed", "run.failed")]
        ending = endings[0] if endings else {}
        return SimpleNamespace(
            status=snapshot.status,
            variables=snapshot.variables,
            result=SimpleNamespace(
                error=snapshot.error, failed_node_id=ending.get("failedNodeId"), outputs=ending.get("outputs")
            ),
            nodes=[
                SimpleNamespace(node_id=event.node_id, outputs=event.payload["outputs"])
                for event in events
                if event.type == "node.completed"
            ],
        )

    async def get_workflow(self, workflow_id):
        return SimpleNamespace(definition=await self.call("workflows_get", workflow_id))

    async def get_ancestry(self, run_id):
        """OpenWOP only looks upwards, so every run is asked for its parent."""
        lines = [await self.call("runs_ancestry", run.runId) for run in (await self.call("runs_list")).runs]
        children = [line.runId for line in lines if line.parent and line.parent.runId == run_id]
        return SimpleNamespace(children=[SimpleNamespace(run_id=child) for child in children])


class HostOverHttp(Host):
    async def client_of(self, principal, *scopes):
        key = await self.client.create_key("default", principal, scopes)
        return StandardCalls(self.client.url, key.secret, self.client)


@pytest.fixture
async def host():
    async with (
        serving_fixtures() as direct,
        hosted("127.0.0.1:0", Endpoint(direct.client.address)) as gateway,
    ):
        key = await direct.client.create_key("default", "tester", ["read", "run", "approve"])
        yield HostOverHttp(StandardCalls(f"http://{gateway.address}", key.secret, direct.client), None)


async def test_idempotent(host):
    key, workflow_id = str(uuid4()), PREFIX + "idempotent"
    first = await host.client.start(workflow_id, {"nonce": "a"}, idempotency_key=key)
    assert await host.client.start(workflow_id, {"nonce": "a"}, idempotency_key=key) == first
    other = host.client.start(workflow_id, {"nonce": "b"}, idempotency_key=key)
    assert await refusal_of(other) == "idempotency_key_mismatch"
    assert len((await host.client.call("runs_list")).runs) == 1

    # The package does not show a reply's headers.
    headers = {"Authorization": f"Bearer {TOKEN}", "Idempotency-Key": key}
    body = {"workflowId": workflow_id, "inputs": {"nonce": "a"}}
    async with aiohttp.request("POST", f"{host.client.url}/runs", json=body, headers=headers) as reply:
        assert (reply.status, reply.headers["OpenWOP-Idempotent-Replay"]) == (201, "true")


async def test_compensate_unwind(host):
    performed.clear()
    run = await host.run("compensate-unwind")
    unwind = await host.client.call("runs_compensation", run.run_id)
    ledger = (await host.client.call("runs_effects", run.run_id)).effects
    logged = run.types("compensation.")
    assert run.failure[1] == "fail"
    assert logged[:2] == ["compensation.requested", "compensation.started"]
    assert (logged[-1], unwind.status) == ("compensation.completed", "completed")
    assert {entry.nodeId for entry in unwind.plan} == {"e1", "e2", "e3"}
    assert [attempt.nodeId for attempt in unwind.attempts] == ["e3", "e2", "e1"]
    assert [row.nodeId for row in ledger] == ["e1", "e2", "e3", "e3", "e2", "e1"]
    assert len({row.effectId for row in ledger}) == 6

    fork = await run.replayed()
    assert fork.failure == run.failure
    assert (await host.client.call("runs_effects", fork.run_id)).effects == []
    assert [effect_id for *_, effect_id in performed] == [row.effectId for row in ledger]
