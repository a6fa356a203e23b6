"""A resume that is refused or cut short blocks nothing."""

import asyncio
from contextlib import suppress

import pytest

from flowkeel.engine.commands import Cancel, ReserveResume
from flowkeel.model.errors import FlowkeelError
from flowkeel.v1.compensation_pb2 import ActionContext, RequestCompensationRequest
from tests.compensation.saga import Saga, chain, step
from tests.simulation.desk import scripted
from tests.support.core import UNDO, core, flow, work

ON_REQUEST = {"compensation": {"triggers": ["operator-request"]}}
ORDER = flow(work("pay", compensation=UNDO, next="no"), core("no", "fail"), settings=ON_REQUEST)


def failed_source():
    source = Saga(chain(step("a"), step("b"), triggers=["operator-request"]))
    source.succeed("a")
    source.fail("b", retryable=False)
    return source


def test_a_fork_does_nothing_until_its_source_has_handed_over_and_asks_again_after_a_crash():
    source = failed_source()
    fork = source.begin_fork("resume")
    assert (fork.tasks, fork.busy, source.state.resumed_by) == ([], True, "")
    fork.crash()
    assert ([task.node_id for task in fork.tasks], source.state.resumed_by) == (["b"], fork.run_id)
    assert (source.attention, [(each.principal, each.allowed) for each in source.audit]) == (
        0,
        [("ops-1", True)],
    )


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_fork_that_loses_to_an_undo_ends_with_nothing_to_its_name(cancelled):
    source = failed_source()
    fork = source.begin_fork("resume")
    if cancelled:
        fork.take(Cancel())
    source.operate("request")

    assert (fork.status, fork.rollup, fork.attention, fork.tasks) == ("cancelled", "none", 0, [])
    assert source.run_id in fork.operate("request").message
    with pytest.raises(FlowkeelError, match="has not granted"):
        fork.fork("branch", 3)
    assert [task.node_id for task in source.finish()] == ["a"]


def test_a_later_resume_is_not_blocked_by_one_that_lost():
    source = failed_source()
    lost = source.begin_fork("resume")
    source.operate("request")
    source.fail("a", retryable=False)
    with pytest.raises(FlowkeelError, match="ask again"):
        source.take(ReserveResume(lost.run_id, "ops-1"))
    assert [task.node_id for task in source.fork("resume").tasks] == ["b"]


async def failed_order(desk, **settings):
    await desk.open(ORDER, flow(work("long"), id="other"), **settings)
    worker = desk.worker(succeeds=True)
    run = await desk.start()
    await desk.ending(run)
    return run, worker


async def undo(desk, run):
    request = RequestCompensationRequest(context=ActionContext(run_id=run.run_id))
    await desk.rig.call(run.tenant, "request_compensation", request)
    await desk.until(lambda: run.summary.compensation_status == "completed")


@pytest.mark.parametrize("mode", ["FORK_MODE_RESUME", "FORK_MODE_BRANCH"])
@scripted
async def test_a_bad_overlay_blocks_no_undo(desk, mode):
    run, _ = await failed_order(desk)
    with pytest.raises(FlowkeelError, match="nope"):
        point = 3 if mode == "FORK_MODE_BRANCH" else None
        await desk.call("fork_run", run, mode=mode, from_sequence=point, overlay_json='{"nope": 1}')
    await undo(desk, run)


@scripted
async def test_a_full_scheduler_blocks_no_undo(desk):
    run, worker = await failed_order(desk, max_live_runs=4)
    del worker.begin
    with suppress(FlowkeelError):
        for _ in range(5):
            await desk.start("other")
    with pytest.raises(FlowkeelError) as refused:
        await desk.call("fork_run", run, mode="FORK_MODE_RESUME")
    assert refused.value.retry_after_ms
    worker.begin = worker.succeed
    for held in list(worker.held.values()):
        worker.succeed(held)
    await undo(desk, run)


@pytest.mark.parametrize("after_ms", range(0, 24, 4))
@scripted
async def test_a_crash_at_any_moment_leaves_the_effects_with_one_run_that_can_undo_them(desk, after_ms):
    run, _ = await failed_order(desk, replicas=1)
    resume = asyncio.ensure_future(desk.call("fork_run", run, mode="FORK_MODE_RESUME"))
    await asyncio.sleep(after_ms / 1000)
    desk.owner().kill()
    desk.rig.add_scheduler()
    with suppress(FlowkeelError):
        await resume
    await asyncio.sleep(20)

    forks = [each for each in desk.runs.values() if each is not run]
    assert [each.run_id for each in forks if each.ended] == [run.state.resumed_by] * len(forks)
    if not forks:
        await undo(desk, run)
