"""A child that ends during its own launch is made once and heard once, wherever its scheduler dies."""

import itertools
from contextlib import suppress

import pytest

from flowkeel.model.errors import FlowkeelError
from tests.simulation.desk import scripted
from tests.support.core import core, flow


@pytest.mark.parametrize(("fatal_commit", "runs_by_then"), [(1, 1), (2, 2)], ids=["the wait", "the child"])
@scripted
async def test_a_crash_just_after_the_commit_of(desk, fatal_commit, runs_by_then):
    child = flow(core("constant", "transform", {"expression": "42"}), id="child")
    await desk.open(flow(core("call", "subWorkflow", {"workflowId": "child"})), child)
    to_skip, commits, at_death = desk.owner(), itertools.count(1), []

    def die(*_):
        if next(commits) == fatal_commit:
            at_death.append((len(desk.runs), next(iter(desk.runs.values())).ended))
            to_skip.kill()
            desk.rig.add_scheduler()

    to_skip.replica.run_loop.group_commit.watchers.insert(0, die)
    with suppress(FlowkeelError):  # the answer may die with the scheduler
        await desk.start()
    parent = next(iter(desk.runs.values()))

    assert await desk.ending(parent) == "completed"
    assert (at_death, len(desk.runs)) == ([(runs_by_then, False)], 2)
    assert [each["outputs"]["childOutputs"] for each in parent.payloads("node.completed")] == [
        {"constant": 42}
    ]
