"""Runs that fail alike share the compensation service's decisions."""

import asyncio

from flowkeel.scheduler.precedents import STAND_FOR_S
from tests.simulation.desk import scripted
from tests.support.core import UNDO, core, flow, work


def saga(undo=UNDO):
    return flow(
        work("a", next="b", compensation=undo),
        work("b", next="boom", compensation=undo),
        core("boom", "fail"),
    )


def questions_asked(desk):
    consultant, asked = desk.owner().replica.engine.consultant, []
    decide = consultant._decider

    async def noting(questions):
        asked.extend(questions)
        return await decide(questions)

    consultant._decider = noting
    return asked


async def undone(desk):
    run = await desk.start()
    await desk.ending(run)
    assert run.standing.compensation_status == "completed"
    return [payload["nodeId"] for payload in run.payloads("compensation.started")]


@scripted
async def test_a_question_is_asked_once_until_its_decision_lapses(desk):
    await desk.open(saga())
    desk.worker(succeeds=True)
    asked = questions_asked(desk)

    assert [await undone(desk), await undone(desk)] == [["b", "a"], ["b", "a"]]
    assert len(asked) == 3

    await asyncio.sleep(STAND_FOR_S)
    assert await undone(desk) == ["b", "a"]
    assert len(asked) == 6


@scripted
async def test_each_run_gets_a_backoff_of_its_own(desk):
    await desk.open(saga(UNDO | {"retry": {"maxAttempts": 2, "backoffMs": 200}}))
    worker = desk.worker()

    def fail_each_undo_once(held):
        if held.task.forward_effect_id and held.task.attempt == 1:
            worker.fail(held)
        else:
            worker.succeed(held)

    worker.begin = fail_each_undo_once
    for _ in range(2):
        began = desk.now
        assert await undone(desk) == ["b", "b", "a", "a"]
        assert desk.now - began >= 0.4


@scripted
async def test_a_decision_that_cannot_be_read_strands_no_unwind(desk):
    await desk.open(saga())
    desk.worker(succeeds=True)
    desk.rig.errors_expected = True
    consultant = desk.owner().replica.engine.consultant
    decide = consultant._decider

    async def garble_once(questions):
        consultant._decider = decide
        return [b"garbled", *await decide(questions[1:])]

    consultant._decider = garble_once
    assert await asyncio.gather(undone(desk), undone(desk)) == [["b", "a"], ["b", "a"]]
