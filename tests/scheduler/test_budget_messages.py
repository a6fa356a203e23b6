"""A crash can lose a child's request for more of a budget, or its parent's answer."""

import pytest

from flowkeel.engine.commands import AskBudget, GrantBudget
from tests.support import core as support
from tests.support.core import core, flow, start, work


@pytest.mark.parametrize("delivered", [AskBudget, GrantBudget])
def test_a_child_asks_again_and_is_charged_once(monkeypatch, delivered):
    calling = flow(core("c", "subWorkflow", {"workflowId": "child"}))
    parent = start(calling, flow(work("a"), id="child"), caps={"recursionLimit": 2})
    with monkeypatch.context() as lossy:
        lossy.setattr(support, "BUDGETING", delivered)
        child = parent.child("c")
        child.wait(60_000)
        assert child.running == []
    child.wait(60_000)
    parent.collect(child.finish())
    assert (child.status, parent.status) == ("completed", "completed")
