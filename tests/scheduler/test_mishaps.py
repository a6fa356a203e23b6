"""Replicas that come and go, and faults that nothing foresaw."""

import asyncio

import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.v1 import run_pb2
from tests.simulation.desk import scripted
from tests.support.core import UNDO, core, flow, work

TWO_TASKS = flow(work("a", next="b"), work("b"))
GATE = flow(core("gate", "approvalGate"), id="gate")


@pytest.mark.parametrize("seed", range(4))
@scripted
async def test_a_rolling_restart_runs_no_task_twice(desk, seed):
    desk.rig.stage.random.seed(seed)
    await desk.open(TWO_TASKS, replicas=3)
    worker = desk.worker(capacity=4)
    worker.begin = lambda held: worker.later(0.1, worker.succeed, held)
    runs = [await desk.start() for _ in range(60)]
    for scheduler in list(desk.rig.schedulers):
        await desk.rig.add_scheduler().started
        await scheduler.leave()
        await asyncio.sleep(0.5)
    assert not all(run.ended for run in runs)

    assert {await desk.ending(run) for run in runs} == {"completed"}
    assert len(worker.taken) == 2 * len(runs)


@scripted
async def test_a_caller_is_not_told_that_a_cancel_failed_when_its_answer_was_lost(desk):
    await desk.open(GATE, replicas=2)
    owner, relay = desk.rig.schedulers
    run = await desk.start("gate", on=owner)
    owner.replica.run_loop.group_commit.watchers.append(lambda *_: owner.kill())

    with pytest.raises(FlowkeelError, match="may have been taken") as doubt:
        await desk.rig.call(
            "default", "cancel_run", run_pb2.CancelRunRequest(run_id=run.run_id), scheduler=relay
        )
    assert (doubt.value.code, run.summary.status) == ("service_unavailable", "cancelled")


@scripted
async def test_a_parents_unwind_waits_while_its_childs_cannot_be_planned(desk):
    child = flow(work("pay", compensation=UNDO), id="child")
    call = core("call", "subWorkflow", {"workflowId": "child"}, next="boom")
    await desk.open(flow(call, core("boom", "fail")), child)
    worker, parent = desk.worker(succeeds=True), await desk.start()
    while not parent.payloads("compensation.started"):
        await desk.rig.history.next_commit()
    desk.rig.away["compensation"] += 1
    await asyncio.sleep(2)
    desk.rig.away["compensation"] -= 1
    await desk.ending(parent)

    assert (parent.summary.compensation_status, len(worker.taken)) == ("completed", 2)


@pytest.mark.parametrize(("part", "method"), [("runs", "commit"), ("leases", "heartbeat")])
@pytest.mark.parametrize("takes_effect", [False, True])
@scripted
async def test_a_replica_outlasts_an_unforeseen_error_from_the_store(desk, part, method, takes_effect):
    await desk.open(TWO_TASKS)
    desk.rig.errors_expected = True
    run, target = await desk.start(), getattr(desk.owner().replica.world.store, part)
    real = getattr(target, method)

    async def fail_once(*arguments):
        setattr(target, method, real)
        if takes_effect:
            await real(*arguments)
        raise RuntimeError("unforeseen")

    setattr(target, method, fail_once)
    desk.worker(succeeds=True)
    await asyncio.sleep(5)

    assert (await desk.ending(run), await desk.ending(await desk.start())) == ("completed", "completed")
    assert [each["nodeId"] for each in run.payloads("node.completed")] == ["a", "b"]
