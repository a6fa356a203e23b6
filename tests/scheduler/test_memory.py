"""Back-pressure, and which runs stay in memory."""

import asyncio

import grpc
import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.v1 import common_pb2, compensation_pb2, run_pb2
from flowkeel.wire.errors import error_message, grpc_code
from tests.simulation.desk import scripted
from tests.support.core import UNDO, core, flow, work

ONE_TASK = flow(work("a"))
ACCEPT = {"node_id": "gate", "resume_json": '{"action":"accept"}'}


def in_memory(desk):
    return sum(each.replica.quotas.total_runs for each in desk.rig.schedulers)


@scripted
async def test_a_flood_is_refused_with_a_hint_and_stalls_no_other_tenant(desk):
    await desk.open(ONE_TASK, tenants=["loud", "quiet"], max_live_runs=20)
    desk.worker(tenant="quiet", succeeds=True)
    began = desk.now
    flood = asyncio.gather(*(desk.start("main", "loud") for _ in range(200)), return_exceptions=True)

    assert await desk.ending(await desk.start("main", "quiet")) == "completed"
    refusals = [each for each in await flood if isinstance(each, FlowkeelError)]
    assert (len(refusals), desk.now - began < 0.1) == (190, True)
    assert {(grpc_code(each.code), error_message(each).retry_after_ms) for each in refusals} == {
        (grpc.StatusCode.RESOURCE_EXHAUSTED, 1000)
    }

    desk.worker(tenant="loud", succeeds=True)
    await asyncio.sleep(1)
    assert await desk.ending(await desk.start("main", "loud")) == "completed"


@scripted
async def test_forks_that_come_at_once_get_only_their_tenants_share(desk):
    await desk.open(ONE_TASK, max_live_runs=8)
    source = await desk.start()
    forks = (desk.call("fork_run", source, mode="FORK_MODE_BRANCH", from_sequence=0) for _ in range(50))
    answers = await asyncio.gather(*forks, return_exceptions=True)

    assert [each.code for each in answers if isinstance(each, FlowkeelError)] == ["rate_limited"] * 47
    assert in_memory(desk) == 4


@scripted
async def test_large_runs_fill_a_tenants_share_too(desk):
    await desk.open(ONE_TASK, max_live_bytes=100_000)
    await desk.start(text="x" * 50_000)

    with pytest.raises(FlowkeelError, match="max_live_bytes is 100000"):
        await desk.start()


@pytest.mark.parametrize("key", ["request_id", "idempotency_key"])
@scripted
async def test_a_full_scheduler_still_answers_the_repeat_of_a_start_that_it_took(desk, key):
    await desk.open(ONE_TASK, flow(core("a", "noop"), id="quick"), max_live_runs=2)
    request = run_pb2.CreateRunRequest(workflow_id="quick", **{key: "0123456789abcdef"})
    first = await desk.rig.call("default", "create_run", request)
    await desk.start()

    again = await desk.rig.call("default", "create_run", request)
    assert (again.run_id, again.already_existed) == (first.run_id, True)


@scripted
async def test_a_full_scheduler_still_starts_the_children_of_its_runs(desk):
    await desk.open(
        ONE_TASK, flow(core("a", "subWorkflow", {"workflowId": "main"}), id="top"), max_live_runs=2
    )
    desk.worker(succeeds=True)

    assert await desk.ending(await desk.start("top")) == "completed"


@scripted
async def test_waiting_runs_leave_memory_and_each_kind_of_news_brings_one_back(desk):
    gate = flow(core("gate", "approvalGate"))
    timer = flow(core("a", "delay", {"delayMs": 30_000}), id="timer")
    parent = flow(core("a", "subWorkflow", {"workflowId": "main"}), id="parent")
    await desk.open(gate, timer, parent, replicas=2, sweep_ms=0)
    asking, sleeping, calling = [await desk.start(name) for name in ("main", "timer", "parent")]
    waiting = asyncio.create_task(desk.call("wait_run", asking))
    await asyncio.sleep(3)
    assert in_memory(desk) == 0

    (child,) = (run for run in desk.runs.values() if run.state.parent_id)
    for run in (asking, child):
        await desk.call("resolve_interrupt", run, **ACCEPT)

    assert (await waiting).result.status == common_pb2.RUN_STATUS_COMPLETED
    assert await desk.ending(calling, within_s=0.1) == "completed"
    assert await desk.ending(sleeping) == "completed"
    assert sleeping.state.terminal["durationMs"] == pytest.approx(30_000, abs=5)
    await desk.until(lambda: not in_memory(desk), within_s=0.1)


@scripted
async def test_a_run_leaves_memory_after_an_action_that_could_not_be_decided(desk):
    await desk.open(flow(work("a", compensation=UNDO, settings={"timeoutMs": 100})))
    desk.worker()
    run = await desk.start()
    await desk.ending(run)
    decide = desk.owner().replica.run_loop.compensation_client._decider

    async def slow_to_fail(questions):
        await asyncio.sleep(3)
        return await decide(questions)

    desk.owner().replica.run_loop.compensation_client._decider = slow_to_fail
    desk.rig.away["compensation"] += 1
    request = compensation_pb2.RetryCompensationRequest(context={"run_id": run.run_id})
    with pytest.raises(FlowkeelError, match="was not taken"):
        await desk.rig.call("default", "retry_compensation", request)

    await desk.until(lambda: not in_memory(desk), within_s=3)
