"""A result that breaks its declaration cannot steer a run."""

from typing import NotRequired, TypedDict

import pytest

from flowkeel.sdk import node
from tests.meaning.support import edge, flow, n, ran, work


class Risk(TypedDict):
    fraud: bool
    note: NotRequired[str]


class Quote(TypedDict):
    risk: Risk
    unread: int


@pytest.mark.parametrize("reader", ["condition", "input"])
@pytest.mark.parametrize(
    ("result", "error"),
    [({"risk": {"fraud": False}}, None), ({"risk": {"is_fraud": True}}, "risk.fraud"), (None, "risk")],
)
def test_a_declared_member_that_is_read_must_be_there(flowkeel, reader, result, error):
    @node("t.quote")
    def quote() -> Quote:
        return result

    inputs = {name: f"{{{{ run.outputs.q.risk.{name} }}}}" for name in ("fraud", "note")}
    ship = work("ship", inputs=inputs if reader == "input" else {})
    edges = [edge("q", "ship", "!risk.fraud" if reader == "condition" else None)]
    flowkeel.register(flow(n("q", "t.quote"), ship, edges=edges), nodes=[quote])
    run = flowkeel.run("w")
    assert ran(flowkeel) == ([] if error else ["ship"])
    assert not error or (run.error.code, error in run.error.message) == ("flowkeel.invalid_output", True)
