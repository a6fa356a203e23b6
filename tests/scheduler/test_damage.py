"""Stored rows that are lost or corrupt, and what an operator can still see and do."""

import asyncio

import pytest

from flowkeel.engine.commands import TaskSucceeded
from flowkeel.model.attention import OWES_UNDO
from flowkeel.model.errors import FlowkeelError
from flowkeel.v1 import compensation_pb2 as pb
from flowkeel.wire.enums import COMPENSATION_STATUS
from tests.scheduler.test_plans import restart
from tests.scheduler.test_set_aside import (
    PLAIN,
    SAGA,
    crash_on,
    expect_termination,
    is_set_aside,
    shown,
    stopped_at_its_second_task,
)
from tests.simulation.desk import scripted
from tests.support.core import core, flow

DAMAGE = {
    "corrupt": "UPDATE log SET data = x'ff' WHERE first_record > 0",
    "gone": "DELETE FROM log",
}


async def spoil(desk, sql):
    await asyncio.sleep(1)  # all events are published
    desk.rig.errors_expected = True
    await desk.rig.store.database.fetch(sql)
    await restart(desk)


@pytest.mark.parametrize("kind", ["crash", *DAMAGE])
@scripted
async def test_a_forced_end_is_audited_and_owes_its_effects_until_they_are_written_off(
    desk, monkeypatch, kind
):
    await desk.open(SAGA)
    worker, run = await stopped_at_its_second_task(desk)
    if kind == "crash":
        crash_on(monkeypatch, TaskSucceeded)
        worker.succeed(worker.taken[1])
    else:
        await spoil(desk, DAMAGE[kind])
    await desk.until(lambda: is_set_aside(run))
    expect_termination(desk, run)
    await desk.call("cancel_run", run, keep_effects=True, reason="beyond repair")

    assert run.summary.attention == OWES_UNDO
    assert f"pay (effect id {worker.taken[1].task.effect_id})" in (await shown(desk, run)).termination
    if kind != "crash":
        with pytest.raises(FlowkeelError, match="cannot be read"):  # an empty list would mislead
            await desk.call("get_run_effects", run)

    write_off = pb.TerminateCompensationRequest(context={"run_id": run.run_id, "justification": "refunded"})
    for _ in range(2):
        plan = (await desk.rig.call("default", "terminate_compensation", write_off)).compensation
        await restart(desk)
    trail = await desk.rig.call("default", "list_audit", pb.ListAuditRequest(run_id=run.run_id))

    assert (run.summary.attention, COMPENSATION_STATUS.word[plan.status]) == (0, "failed")
    assert [(each.principal, each.action, each.justification) for each in trail.entries] == [
        ("ops", "run.terminate", "beyond repair"),
        ("ops", "compensation.terminate", "refunded"),
    ]
    assert "ops ended it" in (await shown(desk, run)).termination


@scripted
async def test_a_waiting_run_that_lost_its_last_rows_does_not_go_back_to_an_earlier_wait(desk):
    wait = {"kind": "external-event", "data": {"eventType": "go"}}
    await desk.open(flow(core("first", "interrupt", wait, next="second"), core("second", "interrupt", wait)))
    run = await desk.start()
    await desk.call("signal_run", run, name="go")
    await spoil(desk, "DELETE FROM log WHERE first_record > 0")

    with pytest.raises(FlowkeelError, match="set aside: its log lacks the row"):
        await desk.call("signal_run", run, name="go")
    records = expect_termination(desk, run)
    await desk.call("cancel_run", run)
    assert records[0].sequence >= len(run.events)
    assert "ops ended it" in (await shown(desk, run)).termination


@scripted
async def test_corrupt_task_queues_start_afresh(desk):
    await desk.open(PLAIN)
    desk.worker(succeeds=True)
    await desk.ending(await desk.start("plain"))
    desk.owner().kill()
    desk.rig.errors_expected = True
    await desk.rig.store.database.fetch("UPDATE task_queues SET state = x'6a756e6b'")
    desk.rig.add_scheduler()
    await asyncio.sleep(5)

    assert await desk.ending(await desk.start("plain"), within_s=5) == "completed"
