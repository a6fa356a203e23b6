"""The scheduler follows the compensation service's first answer, and asks again only when it must."""

import asyncio

import pytest

from flowkeel.engine.commands import Cancel
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.turns import MAX_AT_ONCE
from flowkeel.v1 import compensation_pb2
from tests.compensation.saga import BOOM, Saga, failed_saga, step, workflow
from tests.simulation import surroundings
from tests.simulation.desk import scripted
from tests.support.core import UNDO, core, flow, work

MODELS = ["reverse-completion", "dependency-graph"]
CHILD = flow(work("x", compensation=UNDO, next="y"), work("y", compensation=UNDO), id="child")


def order(model, *, fails=True, calls=True):
    nodes = [
        work("a", compensation=UNDO, next=["each", "call"]),
        core("each", "map", {"items": "inputs.items", "typeId": "test.work"}, compensation=UNDO, next="end"),
        core("call", "subWorkflow", {"workflowId": "child"}, next="end") if calls else work("call"),
        core("end", "fail") if fails else work("end"),
    ]
    policy = {"triggers": ["node-failure", "operator-request"], "orderingModel": model}
    return flow(*nodes, settings={"compensation": policy})


@pytest.fixture
def questions(monkeypatch):
    asked, answer = [], surroundings.answer
    monkeypatch.setattr(surroundings, "answer", lambda question: asked.append(question) or answer(question))
    return asked


async def act(desk, run, name):
    request = getattr(compensation_pb2, f"{name.title()}CompensationRequest")(context={"run_id": run.run_id})
    return await desk.rig.call(run.tenant, f"{name}_compensation", request)


def undos(worker):
    return [held.task.node_id for held in worker.taken if held.task.forward_effect_id]


@pytest.mark.parametrize("requested", [False, True])
@pytest.mark.parametrize("model", MODELS)
@scripted
async def test_a_saga_whose_undos_all_succeed_makes_one_call_for_each_run(desk, questions, model, requested):
    await desk.open(order(model, fails=not requested), CHILD)
    worker, run = desk.worker(succeeds=True), await desk.start(items=list(range(70)))
    await desk.ending(run)
    if requested:
        await act(desk, run, "request")
    await desk.until(lambda: run.summary.compensation_status == "completed")

    assert sorted(undos(worker)) == ["a", *["each"] * 70, "x", "y"]
    assert undos(worker)[-1] == "a"
    assert [each.tally.total for each in questions] == [72, 2]  # the run's plan, and its child's


@pytest.mark.parametrize("model", MODELS)
@scripted
async def test_a_planned_compensation_finishes_without_the_service_whatever_is_refused(desk, model):
    await desk.open(order(model, calls=False))
    worker, run = desk.worker(succeeds=True), await desk.start(items=list(range(70)))
    while not run.payloads("compensation.started"):
        await desk.rig.history.next_commit()
    desk.rig.away["compensation"] += 1
    with pytest.raises(FlowkeelError, match="was not taken"):
        await act(desk, run, "terminate")
    await desk.ending(run)
    desk.rig.away["compensation"] -= 1
    assert (run.summary.compensation_status, len(undos(worker))) == ("completed", 71)


@pytest.mark.parametrize("model", MODELS)
@scripted
async def test_an_action_is_not_outrun_by_undos_that_are_faster_than_the_service(desk, model):
    await desk.open(order(model, calls=False))
    worker, run = desk.worker(succeeds=True), await desk.start(items=list(range(600)))
    await desk.until(lambda: undos(worker))
    client = desk.owner(run.run_id).replica.run_loop.compensation_client
    decide = client._decider

    async def slowly(asked):
        await asyncio.sleep(0.01)
        return await decide(asked)

    client._decider = slowly
    await act(desk, run, "terminate")
    await desk.ending(run)
    assert len(undos(worker)) < 500


def test_it_asks_about_a_failure_and_its_retry_and_then_goes_on_unaided():
    saga = failed_saga("a", "b", "c", "d")
    saga.fail("d")
    saga.wait(1000)
    saga.crash()
    assert [task.node_id for task in saga.finish()] == list("dcba")
    assert (saga.rollup, len(saga.questions)) == ("completed", 3)


def test_it_asks_for_an_approval_and_about_its_answer_and_then_goes_on_unaided():
    saga = failed_saga("a", "b", step("c", requiresApproval=True), "d")
    assert [task.node_id for task in saga.finish()] == ["d"]
    saga.answer("accept")
    assert [task.node_id for task in saga.finish()] == list("cba")
    assert (saga.rollup, len(saga.questions)) == ("completed", 3)


def test_nothing_more_starts_until_a_cancel_is_decided():
    saga = failed_saga("a", "b", onParentCancel="pause")
    saga.service_up = False
    saga.do(Cancel())
    assert [task.node_id for task in saga.finish()] == ["b"]
    saga.restore_service()
    assert (saga.tasks, saga.types("compensation.")[-1]) == ([], "compensation.paused")


def test_the_first_answer_also_knows_an_ending_short_of_completed():
    saga = failed_saga("a", {"id": "mail", "typeId": "shop.do", "irreversibleEffect": True}, "b")
    saga.finish()
    assert (saga.rollup, saga.ended, len(saga.questions)) == ("partial", True, 1)


def test_a_wide_plan_starts_a_bounded_number_of_entries():
    nodes = (step(f"n{number}") | {"next": "boom"} for number in range(100))
    saga = Saga(workflow(*nodes, BOOM, orderingModel="dependency-graph"))
    saga.core.checks = False
    saga.forward()
    assert len(saga.tasks) == MAX_AT_ONCE
