"""A failed run is resumed once, even when retention has since been at its fork."""

import asyncio
from contextlib import suppress

import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import resumed_run_id
from tests.simulation.desk import scripted
from tests.support.core import UNDO, core, flow, work

CALLER = flow(
    core("call", "subWorkflow", {"workflowId": "main"}, onError="wait"),
    core("wait", "approvalGate"),
    id="top",
)


@pytest.mark.parametrize("workflow_id", ["main", "top"])
@scripted
async def test_a_repeated_resume_never_runs_the_fork_again(desk, workflow_id):
    """As a child, the source outlasts its fork for as long as its parent waits."""
    await desk.open(flow(work("pay")), CALLER, retention_ms=2000)
    worker, _ = desk.worker(), await desk.start(workflow_id)
    held = await desk.task(worker)
    source = desk.runs[held.task.run_id]
    worker.fail(held, retryable=False)
    worker.begin = worker.succeed
    await desk.ending(source)

    for _ in range(50):
        with suppress(FlowkeelError):
            await desk.call("fork_run", source, mode="FORK_MODE_RESUME")
        await asyncio.sleep(0.2)

    assert [each.task.run_id for each in worker.taken] == [source.run_id, resumed_run_id(source.run_id)]
    kept = await desk.rig.store.runs.rows(list(desk.runs))
    assert workflow_id == "top" or not kept


@scripted
async def test_a_run_that_was_undone_is_purged(desk):
    await desk.open(flow(work("pay", compensation=UNDO, next="no"), core("no", "fail")), retention_ms=2000)
    desk.worker(succeeds=True)
    run = await desk.start()
    await desk.ending(run)
    assert (run.summary.compensation_status, run.summary.attention) == ("completed", 0)

    await asyncio.sleep(10)

    assert not await desk.rig.store.runs.rows([run.run_id])
