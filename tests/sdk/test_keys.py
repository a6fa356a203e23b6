import asyncio

import pytest

from flowkeel.cli.serving.options import SecurityOptions
from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client, FlowkeelError, Worker, node
from tests.sdk.harness import first_event, one_step

TOKEN = "a-service-token-for-these-tests-only"
STEP = node("t.step")(lambda: "done")


@pytest.fixture
async def admin():
    security = SecurityOptions(service_token=TOKEN)
    async with (
        embedded("sqlite://:memory:", security=security) as engine,
        Client(engine.address, api_key=TOKEN, tenant="acme") as connected,
    ):
        yield connected


async def test_a_key_from_the_environment_serves_until_it_is_revoked(admin, monkeypatch):
    made = await admin.create_key("acme", "ops-1", ["read", "run", "worker"])
    assert made.secret not in repr(made)
    assert await admin.list_keys(tenant="acme") == [made.key]
    await admin.register(one_step("t.step"), nodes=[STEP])
    monkeypatch.setenv("FLOWKEEL_API_KEY", made.secret + "\r\n")
    serving = asyncio.create_task(Worker([STEP], admin.address).run())
    async with Client(admin.address) as client:
        assert (await client.run("w")).outputs == {"step": "done"}
        assert (await admin.revoke_key(made.key.key_id)).revoked_at is not None
        for refused in (serving, client.run("w")):
            with pytest.raises(FlowkeelError) as raised:
                await refused
            assert raised.value.code == "key_revoked"


async def test_a_worker_with_a_bad_key_gives_up(admin):
    with pytest.raises(FlowkeelError) as raised:
        await Worker([STEP], admin.address, api_key="wrong").run()
    assert raised.value.code == "unauthenticated"


async def test_a_key_that_cannot_read_can_still_approve_by_node(admin):
    await admin.register(one_step("core.approvalGate"))
    run = await admin.start("w")
    await first_event(admin, run.run_id, "node.suspended")
    made = await admin.create_key("acme", "ops-1", "approve")
    async with Client(admin.address, api_key=made.secret) as approver:
        await approver.resolve(run.run_id, {"action": "accept"}, node_id="step")
    assert (await admin.result(run.run_id)).status == "completed"
