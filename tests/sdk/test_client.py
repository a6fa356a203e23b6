import asyncio
import inspect
import re
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from flowkeel.sdk import BlockingClient, Client, Document, FlowkeelError, NodeError, TaskContext, Worker, node
from flowkeel.sdk._connection import MAX_VALUE_BYTES, Connection, Retries
from tests.sdk.harness import first_event, one_step, waits_for

ECHO = one_step("core.identity", inputs={"n": "{{ inputs.n }}"})


@pytest.fixture
async def far(link):
    """A client whose link can fail."""
    async with Client(link.address) as connected:
        await connected.get_capabilities()
        yield connected


async def refusal_of(call):
    with pytest.raises(FlowkeelError) as raised:
        await call
    return raised.value


async def until(condition):
    while not await condition():
        await asyncio.sleep(0.005)


async def test_concurrent_calls_each_get_their_own_answer_and_a_bad_one_harms_no_other(client):
    await client.register(ECHO)
    good = asyncio.gather(*(client.run("w", {"n": n}) for n in range(100)))
    bad = [
        client.run("nowhere"),
        client.run("w", {"n": float("nan")}),
        client.run("w", "x" * MAX_VALUE_BYTES),
    ]
    refusals = await asyncio.gather(*map(refusal_of, bad))
    assert [refusal.code for refusal in refusals] == ["not_found", "validation_error", "payload_too_large"]
    assert [result.outputs for result in await good] == [{"step": {"n": n}} for n in range(100)]


async def test_runs_can_be_found_and_read(client):
    before = datetime.now(UTC) - timedelta(seconds=1)
    await client.register(ECHO)
    first = await client.start("w", {"n": 1}, idempotency_key="k", tags="red", metadata={"m": 1})
    again = await client.start("w", {"n": 1}, idempotency_key="k", tags="red", metadata={"m": 1})
    assert (first.already_existed, again.already_existed, again.run_id) == (False, True, first.run_id)
    result = await client.result(first.run_id)
    run = await client.get_run(first.run_id)
    assert (run.status, run.compensation_status, run.result, run.metadata) == (
        "completed",
        "none",
        result,
        {"m": 1},
    )
    assert (run.nodes[0].status, run.nodes[0].outputs, run.nodes[0].error) == ("completed", {"n": 1}, None)
    page = await client.list_runs(status="completed", tag="red", created_from=before)
    assert (page.items, page.next_page_token) == ([run.summary], None)
    events = [event async for event in client.events(first.run_id)]
    assert events == (await client.list_events(first.run_id)).events
    assert (events[0].time, events[-1].type) == (run.summary.created_at, "run.completed")
    assert "one of pending" in (await refusal_of(client.list_runs(status="done"))).message


async def test_workflows_types_and_schedules_can_be_read_back(client, tmp_path):
    step = node("t.step")(lambda count=1: None)
    path = tmp_path / "w.yaml"
    path.write_bytes(b"\xef\xbb\xbfid: w\r\nnodes: [{id: step, typeId: t.step}]\r\n")
    (version,) = await client.register(path, nodes=[step])
    assert (await client.get_workflow("w")).definition == one_step("t.step")
    assert (
        (await client.list_workflows()).items == (await client.list_workflow_versions("w")).items == [version]
    )
    assert list((await client.get_plan("w")).bundle["plans"]) == ["w"]
    assert step.declaration in await client.list_node_types()
    trigger = {"id": "yearly", "type": "schedule", "config": {"cron": "0 0 1 1 *"}}
    await client.register(one_step("core.noop", "s") | {"triggers": [trigger]})
    assert (await client.pause_schedule("s", "yearly")).next_at is None
    assert [await client.resume_schedule("s", "yearly")] == await client.list_schedules()
    assert "cannot read" in (await refusal_of(client.register(tmp_path / "none.yaml"))).message


async def test_a_refused_registration_carries_every_issue(client):
    text = "id: w\nnodes:\n" + "".join(f"  - {{id: n{n}, typeId: no.such}}\n" for n in range(60))
    refusal = await refusal_of(client.register(Document("w.yaml", text)))
    assert [issue.line for issue in refusal.issues] == list(range(3, 63))
    assert refusal.issues == await client.validate(Document("w.yaml", text))


async def test_a_start_whose_reply_is_lost_makes_one_run(client, link, far):
    await client.register(ECHO)

    async def exists():
        return (await client.list_runs()).items

    run = await link.losing_reply(far.start("w", {"n": 1}), until(exists))
    assert [summary.run_id for summary in await exists()] == [run.run_id]
    assert not run.already_existed


async def test_steering_whose_reply_is_lost_acts_once_and_reports_success(client, link, far):
    await client.register(waits_for("paid"), one_step("core.approvalGate", "gate"))
    paid, cancelled, bulk = [(await client.start("w")).run_id for _ in range(3)]
    gate = (await client.start("gate")).run_id
    question = (await first_event(client, gate, "node.suspended")).payload["interruptId"]

    def losing(call, run_id, event_type):
        return link.losing_reply(call, first_event(client, run_id, event_type))

    assert await losing(far.pause(paid), paid, "run.paused") == "paused"
    assert await losing(far.resume(paid), paid, "run.resumed") != "paused"
    assert await losing(far.signal(paid, "paid", {"cents": 1}), paid, "run.completed")
    assert await losing(far.cancel(cancelled), cancelled, "run.cancelled") == "cancelled"
    outcomes = await losing(far.cancel_many([bulk, paid]), bulk, "run.cancelled")
    assert (outcomes[0].status, outcomes[0].error, outcomes[1].error.code) == (
        "cancelled",
        None,
        "run_terminal",
    )
    answer = far.resolve(gate, {"action": "accept"}, interrupt_id=question)
    assert await losing(answer, gate, "run.completed") == "completed"
    assert (await refusal_of(far.cancel(cancelled))).code == "run_terminal"

    async def forks():
        return (await client.get_ancestry(paid)).forks

    fork = await link.losing_reply(far.fork(paid, "replay"), until(forks))
    assert [summary.run_id for summary in await forks()] == [fork.run_id]


async def test_the_only_open_interrupt_needs_no_name(client):
    await client.register(one_step("core.approvalGate"))
    run = await client.start("w")
    await first_event(client, run.run_id, "node.suspended")
    await client.resolve(run.run_id, {"action": "accept"})
    assert (await client.result(run.run_id)).status == "completed"
    assert (await refusal_of(client.resolve(run.run_id, {}))).code == "interrupt_not_found"


async def test_an_undos_approval_whose_reply_is_lost_approves_nothing_else(client, link, far):
    undo = {"nodeTypeId": "t.do", "requiresApproval": True}
    each = {"typeId": "core.map", "config": {"typeId": "t.do", "items": "[1, 2]"}, "compensation": undo}
    nodes = [{"id": "a", "next": "b", **each}, {"id": "b", "typeId": "core.fail"}]

    async def asked_about(ordinal):
        entries = (await client.get_compensation(run_id)).entries
        return entries and entries[ordinal].interrupt_id

    async with Worker([node("t.do")(lambda: None)], client.address):
        await client.register({"id": "w", "nodes": nodes})
        run_id = (await client.start("w")).run_id
        await until(lambda: asked_about(0))
        await far.get_run(run_id)
        answer = far.resolve(run_id, {"action": "accept"}, interrupt_id=await asked_about(0))
        assert await link.losing_reply(answer, until(lambda: asked_about(1))) == "waiting-approval"
    assert [each.allowed for each in await client.list_audit(run_id)] == [True]


async def test_an_operator_action_whose_reply_is_lost_acts_once(client, link):
    undone, retried = [], asyncio.Event()

    @node("t.undo")
    async def undo(task: TaskContext):
        undone.append(task.forward_effect_id)
        if len(undone) == 2:
            retried.set()
        raise NodeError("bank_closed")

    nodes = [
        {"id": "a", "typeId": "t.do", "compensation": {"nodeTypeId": "t.undo"}, "next": "b"},
        {"id": "b", "typeId": "core.fail"},
    ]
    async with (
        Worker([node("t.do")(lambda: None), undo], client.address),
        Client(link.address, principal="ops-1") as operator,
    ):
        await client.register({"id": "w", "nodes": nodes})
        run_id = (await client.run("w")).run_id
        assert [run.run_id for run in (await operator.list_owed()).items] == [run_id]
        await link.losing_reply(operator.retry_compensation(run_id), retried.wait())

        async def settled():
            return len((await client.get_compensation(run_id)).attempts) == 2

        await until(settled)
        (entry,) = (await operator.skip_compensation(run_id, 0, justification="refunded by hand")).entries
    assert (entry.state, undone) == ("skipped", [entry.forward_effect_id] * 2)
    audit = [(each.principal, each.action, each.allowed) for each in await client.list_audit(run_id)]
    assert audit == [("ops-1", "compensation.retry", True), ("ops-1", "compensation.skip", True)]


async def test_events_have_no_gap_or_repeat_across_a_break(client, link, far):
    await client.register(waits_for("paid"))
    run = await client.start("w")
    seen = []
    async for event in far.events(run.run_id):
        seen.append(event)
        if event.type == "node.suspended":
            link.cut()
            await client.signal(run.run_id, "paid")
    assert seen == (await client.list_events(run.run_id)).events


async def test_the_tenant_and_the_address_come_from_options_and_the_environment(client, monkeypatch):
    monkeypatch.setenv("FLOWKEEL_ADDRESS", client.address)
    async with Client(tenant="acme", principal="ops-1") as other:
        identity = await other.who_am_i()
        await other.register(ECHO)
    assert (identity.tenant, identity.principal) == ("acme", "ops-1")
    assert (await client.list_workflows()).items == []


async def test_an_address_that_never_answers_gets_one_clear_error():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening.getsockname()[1]}"
        async with Client(address, connect_timeout_s=0.1) as client:
            refusals = await asyncio.gather(refusal_of(client.run("w")), refusal_of(client.list_runs()))
    assert all(f"no Flowkeel server answered at {address}" in refusal.message for refusal in refusals)


async def test_patience_runs_out(link):
    async with Client(link.address, patience_s=0.1) as client:
        await client.list_runs()
        link.target = None
        link.cut()
        refusals = await asyncio.gather(refusal_of(client.run("w")), refusal_of(client.list_runs()))
    assert all(f"gave up on {link.address} after 0.1 s" in refusal.message for refusal in refusals)


async def test_a_rate_limit_is_retried_no_sooner_than_its_hint_and_leaves_no_doubt(monkeypatch):
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    retries = Retries(Connection("unused:1", None, None, None, patience_s=60))
    await retries.pause(FlowkeelError("rate_limited", "busy", retry_after_ms=3000))
    assert 3 <= slept[0] <= 4.5
    assert not retries.in_doubt


async def test_closing_ends_the_calls_that_wait(client):
    await client.register(waits_for("paid"))
    run = await client.start("w")
    events = client.events(run.run_id)
    while (await anext(events)).type != "node.suspended":
        pass
    waiting = asyncio.gather(refusal_of(client.result(run.run_id)), refusal_of(anext(events)))
    await client.get_run(run.run_id)
    await client.close()
    refusals = [*await waiting, await refusal_of(client.start("w")), await refusal_of(client.list_runs())]
    assert {refusal.code for refusal in refusals} == {"flowkeel.client_closed"}


def test_the_blocking_client_has_every_method():
    def methods(kind):
        public = (name for name in dir(kind) if not name.startswith("_") and name != "address")
        return {name: inspect.signature(getattr(kind, name)) for name in public}

    assert methods(BlockingClient) == methods(Client)
    assert inspect.signature(BlockingClient.__init__) == inspect.signature(Client.__init__)
    stub = (Path(__file__).parents[2] / "gen/flowkeel/_blocking_calls.pyi").read_text()
    assert set(re.findall(r"def (\w+)\(", stub)) == {"__init__", *methods(Client)}


async def test_the_blocking_client_runs_and_follows(engine, caplog):
    def use():
        with BlockingClient(engine.address) as client:
            client.register(ECHO)
            result = client.run("w", {"n": 1})
            with pytest.raises(FlowkeelError, match="nowhere"):
                client.start("nowhere")
            assert next(client.events(result.run_id)).type == "run.started"
            return result.outputs, [event.type for event in client.events(result.run_id)][-1]

    assert await asyncio.to_thread(use) == ({"step": {"n": 1}}, "run.completed")
    assert [record for record in caplog.records if record.name == "asyncio"] == []


async def test_an_answer_that_lost_to_another_is_not_reported_as_taken(client, link, far):
    await client.register(one_step("core.approvalGate"))
    run = await client.start("w")
    question = (await first_event(client, run.run_id, "node.suspended")).payload["interruptId"]
    await client.resolve(run.run_id, {"action": "reject"})
    late = far.resolve(run.run_id, {"action": "accept"}, interrupt_id=question)
    refusal = await refusal_of(link.losing_reply(late, client.result(run.run_id)))
    assert refusal.code == "interrupt_already_resolved"


async def test_an_unwind_can_be_requested_substituted_and_terminated(client):
    @node("t.refuse")
    def refuse():
        raise NodeError("bank_closed")

    undone = asyncio.Queue()

    @node("t.other")
    async def other(cents: int):
        undone.put_nowait(cents)

    async def gives_up(run_id):
        async def there():
            return (await client.get_compensation(run_id)).attempts

        await until(there)

    async with Worker([node("t.do")(lambda: None), refuse, other], client.address):
        await client.register(one_step("t.do", compensation={"nodeTypeId": "t.refuse"}))
        first, second = [(await client.run("w")).run_id for _ in range(2)]
        for run_id in (first, second):
            await client.request_compensation(run_id)
            await gives_up(run_id)
        changed = await client.substitute_compensation(first, type_id="t.other", inputs={"cents": 5})
        closed = await client.terminate_compensation(second, justification="written off", plan_version=1)
        assert (changed.plan_version, await undone.get()) == (2, 5)
        assert [entry.state for entry in closed.entries] == ["terminated"]
