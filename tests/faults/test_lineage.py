"""No fork builds on an undone effect, however distant the run that undid it."""

import pytest

from flowkeel.scheduler.runs.loading.run_loader import RunLoader
from flowkeel.sdk import FlowkeelError, Worker, node
from tests.support.core import UNDO, core, flow, work

WORK = node("test.work")(lambda: "done")
CHARGE = work("charge", compensation=UNDO)
GATE = core("gate", "approvalGate")


@pytest.fixture(autouse=True)
async def worker(client):
    async with Worker([WORK], client.address):
        yield


async def until(client, run_id, event_type):
    """Its sequence. Unlike a stream, this also sees what follows the terminal event."""
    sequence = 0
    while True:
        for event in (await client.list_events(run_id, from_sequence=sequence, wait_ms=5000)).events:
            if event.type == event_type:
                return event.sequence
            sequence += 1


async def rejected(client, run_id):
    """Fails the run at its gate, and returns a fork point just before that."""
    point = await until(client, run_id, "interrupt.requested")
    await client.resolve(run_id, {"action": "reject"})
    return point - 1


def gated(first):
    settings = {"compensation": {"triggers": ["operator-request"]}}
    return flow(first | {"next": "gate"}, GATE, settings=settings)


async def undo(client, run_id):
    await client.request_compensation(run_id)
    await until(client, run_id, "compensation.completed")


async def assert_no_fork(client, run_id, point):
    for mode in ("branch", "resume"):
        with pytest.raises(FlowkeelError, match="charge was undone") as refused:
            await client.fork(run_id, mode, from_sequence=point if mode == "branch" else None)
        assert refused.value.code == "run_state_conflict"
    assert not (await client.list_audit(run_id))[-1].allowed
    await client.fork(run_id, "replay")
    await client.fork(run_id, "branch", from_sequence=1)


async def test_a_fork_of_a_fork_is_refused_once_the_first_run_has_refunded(client):
    await client.register(gated(CHARGE))
    lineage = [(await client.start("main")).run_id]
    point = await rejected(client, lineage[0])
    for key in ("second", "third"):
        lineage.append(
            (await client.fork(lineage[-1], "branch", from_sequence=point, idempotency_key=key)).run_id
        )
        await rejected(client, lineage[-1])

    await undo(client, lineage[0])

    await assert_no_fork(client, lineage[2], point)
    repeat = await client.fork(lineage[1], "branch", from_sequence=point, idempotency_key="third")
    assert repeat.run_id == lineage[2]


async def test_a_fork_is_refused_once_a_grandchild_has_refunded(client):
    def calling(workflow_id):
        return core("call", "subWorkflow", {"workflowId": workflow_id})

    await client.register(gated(calling("child")), flow(calling("leaf"), id="child"), flow(CHARGE, id="leaf"))
    run_id = (await client.start("main")).run_id
    point = await rejected(client, run_id)
    await client.fork(run_id, "branch", from_sequence=point)

    [leaf] = (await client.list_runs(workflow_id="leaf")).items
    await undo(client, leaf.run_id)

    await assert_no_fork(client, run_id, point)


async def test_a_fork_is_refused_if_the_run_that_held_its_effect_is_gone(client, monkeypatch):
    await client.register(gated(CHARGE))
    first = (await client.start("main")).run_id
    point = await rejected(client, first)
    second = (await client.fork(first, "branch", from_sequence=point)).run_id
    await rejected(client, second)
    rebuilt = RunLoader.rebuilt

    async def without_the_first(reader, run_id):
        """Retention leaves this only if it takes a run just as that is being forked."""
        return None if run_id == first else await rebuilt(reader, run_id)

    monkeypatch.setattr(RunLoader, "rebuilt", without_the_first)

    for mode in ("branch", "resume"):
        with pytest.raises(FlowkeelError, match="is purged"):
            await client.fork(second, mode, from_sequence=point if mode == "branch" else None)
