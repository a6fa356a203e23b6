"""CEL's public cases, read in place. Run it by name, with FIXTURES set to their parent."""

import os
from pathlib import Path

import pytest

from flowkeel.expressions.evaluation import evaluator
from flowkeel.expressions.scope import Scope
from flowkeel.expressions.templates import ExpressionError, compile_expression
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import decode, json_equal

LINES = Path(os.environ.get("FIXTURES", ""), "cel", "cases.jsonl").read_text("utf-8").strip().split("\n")
CASES = [decode(line) for line in LINES]
MANUAL = Path(__file__).parents[2] / "docs" / "expressions.md"
# These expect a binary double to lose digits. Here they keep them.
EXACT = {
    "double(9223372036854775807)": 9223372036854775807,
    "int(double(36028797018963969))": 36028797018963969,
}


def compute(source):
    return evaluator(compile_expression(source))(Scope("default/r1", {}, {}, {}))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_case(case):
    source = case["expression"]
    if "error" in case:
        with pytest.raises((ExpressionError, FlowkeelError)):
            compute(source)
    else:
        assert json_equal(compute(source), EXACT.get(source, case["value"]))


@pytest.mark.parametrize("source", EXACT)
def test_the_manual_lists_each_case_that_differs(source):
    assert f"`{source}`" in MANUAL.read_text("utf-8")
