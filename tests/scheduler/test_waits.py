"""A run that does not move says what it waits for."""

import asyncio

import pytest

from flowkeel.engine.explain import node_waits, run_waits
from flowkeel.model.attention import OWES_UNDO
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import requested_run_id
from flowkeel.v1 import run_pb2
from flowkeel.wire.enums import WAITS_FOR
from tests.scheduler.test_set_aside import waits
from tests.simulation.desk import scripted
from tests.simulation.history import History
from tests.simulation.scenario import simulate
from tests.support.core import UNDO, core, flow, work

GATE = core("gate", "approvalGate")
SIGNAL = core("paid", "interrupt", {"kind": "external-event", "data": {"eventType": "payment"}})
SAGA = flow(work("a", compensation=UNDO, next="boom"), core("boom", "fail"))


@pytest.mark.parametrize(
    ("node", "kind", "words"),
    [
        (work("a"), "worker", "none serves test.work"),
        (core("a", "map", {"items": "[1, 2, 3]", "typeId": "test.work"}), "worker", "none serves test.work"),
        (core("a", "delay", {"delayMs": 60_000}), "timer", "a delay of 60000 ms"),
        (GATE, "answer", "waits for approval"),
        (SIGNAL, "signal", "the signal payment"),
        (core("a", "subWorkflow", {"workflowId": "child"}), "child", "its child run default/c"),
    ],
)
@scripted
async def test_each_kind_of_node_says_what_it_waits_for(desk, node, kind, words):
    await desk.open(flow(node), flow(GATE, id="child"), replicas=2)
    run = await desk.start()
    await asyncio.sleep(5)

    [(waits_for, reason)] = await waits(desk, run)
    assert (waits_for, words in reason) == (kind, True)


@scripted
async def test_a_run_waits_for_a_slot_or_for_whoever_paused_it_and_an_ended_one_for_nothing(desk):
    await desk.open(flow(work("a", next="b"), work("b"), settings={"concurrency": {"limit": 1, "key": "1"}}))
    worker, first, second = desk.worker(), await desk.start(), await desk.start()
    held = await desk.task(worker)
    assert await waits(desk, first) == [("worker", "a worker is running it")]
    await desk.call("pause_run", first)
    worker.succeed(held)
    await asyncio.sleep(1)

    assert [kind for run in (first, second) for kind, _ in await waits(desk, run)] == ["operator", "limit"]
    await desk.call("cancel_run", first)
    assert await waits(desk, first) == []


@scripted
async def test_a_compensation_waits_for_its_service_and_then_for_a_worker(desk):
    await desk.open(SAGA)
    worker, run = desk.worker(), await desk.start()
    desk.rig.away["compensation"] += 1
    worker.succeed(await desk.task(worker))
    await asyncio.sleep(1)
    assert {kind for kind, _ in await waits(desk, run)} == {"compensation-service"}

    desk.rig.away["compensation"] -= 1
    await desk.task(worker, 2)
    assert await waits(desk, run) == [("worker", "a worker is undoing it")]


@scripted
async def test_a_silent_owner_is_named_within_a_second(desk):
    await desk.open(flow(GATE), replicas=2)
    owner, other = desk.rig.schedulers
    run = await desk.start(on=owner)
    owner.replica.router.take_relayed = lambda *_: None
    began = desk.now
    shown = await desk.rig.call(
        "default", "get_run", run_pb2.GetRunRequest(run_id=run.run_id), scheduler=other
    )

    first = shown.run.waits[0]
    assert (WAITS_FOR.word[first.waits_for], owner.address in first.reason) == ("peer", True)
    assert desk.now - began < 1.1


@scripted
async def test_a_silent_database_is_named_within_seconds(desk):
    await desk.open(flow(GATE))
    desk.owner().replica.world.store.database._send = lambda *_: asyncio.sleep(60)
    began, request = desk.now, run_pb2.GetRunRequest(run_id=requested_run_id("default", "0" * 16))

    with pytest.raises(FlowkeelError, match="the run waits for the database"):
        await desk.rig.call("default", "get_run", request)
    assert desk.now - began < 2.1


@pytest.mark.parametrize("seed", range(8))
def test_no_run_of_the_simulation_rests_without_a_reason(seed, monkeypatch):
    check_standing = History._check_standing

    def check_waits(history, run):
        check_standing(history, run)
        state = run.state
        if (not run.ended or run.summary.attention & OWES_UNDO) and not state.has_unfinished_step():
            of_nodes = (wait for node in state.program.nodes for wait in node_waits(state, node))
            history._expect([*run_waits(state), *of_nodes], "a run says what it waits for", run.summary)

    monkeypatch.setattr(History, "_check_standing", check_waits)
    simulate(seed)
