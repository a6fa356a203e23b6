import dataclasses
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
import pytest
from msgspec import UNSET

from flowkeel.model.node_types import Throttle
from flowkeel.model.parameters import check_node_type
from flowkeel.sdk import (
    CircuitBreaker,
    FlowkeelError,
    NodeError,
    RateLimit,
    Sensitive,
    SkipIfMissing,
    TaskContext,
    load_nodes,
    node,
)


@dataclasses.dataclass
class Line:
    sku: str
    count: int = 1


@dataclasses.dataclass
class Card:
    number: Sensitive[str]
    replaces: "Card | None" = None


@node("shop.order")
def order(
    task: TaskContext,
    lines: list[Line],
    email: SkipIfMissing[str],
    cents: Annotated[int, msgspec.Meta(gt=0), "What to charge."] = 100,
    speed: Literal["slow", "fast"] = "slow",
    note: str | None = None,
    price: Decimal = Decimal(0),
    due: datetime | None = None,
    anything=None,
):
    """Places an order.

    This paragraph is not part of the description.
    """
    return cents


def test_the_signature_becomes_a_declaration_that_the_engine_accepts():
    declared = order.declaration.parameters
    assert check_node_type(order.declaration) == []
    assert order.declaration.description == "Places an order."
    assert list(declared) == ["lines", "email", "cents", "speed", "note", "price", "due", "anything"]
    assert [name for name in declared if declared[name].required] == ["lines", "email"]
    assert [name for name in declared if declared[name].when_missing == "skip"] == ["email"]
    assert declared["cents"].schema == {
        "type": "integer",
        "exclusiveMinimum": 0,
        "description": "What to charge.",
    }
    assert (declared["cents"].default, declared["note"].default) == (100, None)
    assert declared["note"].schema == {"type": ["string", "null"]}
    assert sorted(declared["speed"].schema["enum"]) == ["fast", "slow"]
    assert declared["anything"].schema is True


def test_a_node_can_still_be_called_as_a_function():
    assert order(TaskContext(), [], "a@example.com", cents=7) == 7


def test_inputs_become_their_annotated_types():
    exact = Decimal("0.12345678901234567890123")
    inputs = {
        "lines": [{"sku": "a", "count": 2.0}],
        "email": "",
        "price": exact,
        "due": "2031-04-05T00:00:00Z",
    }
    arguments = order.signature.arguments(inputs | {"cents": 3.0, "anything": 3.0})
    assert arguments["lines"] == [Line("a", 2)]
    assert [type(arguments[name]) for name in ("cents", "anything")] == [int, float]
    assert (arguments["price"], arguments["due"]) == (exact, datetime(2031, 4, 5, tzinfo=UTC))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"lines": [], "email": "", "due": "soon"}, "parameter due"),
        ({"lines": [], "email": "", "cents": True}, "parameter cents"),
        ({"lines": [], "email": "", "colour": 1}, "does not take the parameter colour"),
        ({"lines": []}, "needs email"),
    ],
)
def test_inputs_that_do_not_fit_are_a_declared_failure(inputs, cause):
    with pytest.raises(NodeError, match=cause):
        order.signature.arguments(inputs)


def test_a_sensitive_part_at_any_depth_makes_the_parameter_sensitive_and_hides_its_default():
    @node("t")
    def pay(
        a: Sensitive[str] | None, b: list[Sensitive[int]], c: Card, d: str, e: Sensitive[str] = "hunter2"
    ): ...

    declared = pay.declaration.parameters
    assert [name for name in declared if declared[name].sensitive] == ["a", "b", "c", "e"]
    assert declared["e"].default is UNSET


def test_a_sensitive_value_that_does_not_fit_is_not_echoed():
    @node("t")
    def pay(tier: Sensitive[Literal["a"]]): ...

    with pytest.raises(NodeError) as raised:
        pay.signature.arguments({"tier": "hunter2"})
    assert "hunter2" not in str(raised.value)
    assert raised.value.__context__ is None


def test_a_default_that_json_would_change_is_left_to_python():
    @node("t")
    def step(a: Any = object(), b: str = None, c: Any = (1, 2), d: float = float("inf")): ...  # noqa: B008, RUF013

    declared = step.declaration.parameters.values()
    assert [(each.default, each.required) for each in declared] == [(UNSET, False)] * 4


def test_kwargs_accept_anything_unless_parameters_are_stated():
    def other(**parameters): ...

    stated = node("t", parameters={"x": {"schema": {"type": "string"}, "connectable": True}})(
        other
    ).declaration
    assert node("t")(other).declaration.accepts_any
    assert not stated.accepts_any
    assert (stated.parameters["x"].connectable, stated.parameters["x"].configurable) == (True, False)


def test_limits_are_declared():
    @node("t", circuit_breaker=CircuitBreaker(3, 1000), max_concurrency=2, rate_limit=RateLimit(5, 100))
    def step(): ...

    assert step.declaration.throttle == Throttle(CircuitBreaker(3, 1000), 2, RateLimit(5, 100))


def positional(x, /): ...
def unknown(x: "Nowhere"): ...  # noqa: F821
def opaque(x: complex): ...
def never_missing(x: SkipIfMissing[int] = 1): ...
def secret_rest(**rest: Sensitive[str]): ...
def plain(x): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (positional, {}, "passed by name"),
        (unknown, {}, "Nowhere"),
        (opaque, {}, "a type that JSON can hold"),
        (never_missing, {}, "never missing"),
        (secret_rest, {}, "name each"),
        (generator, {}, "task.stream"),
        (plain, {"parameters": {}}, "needs x"),
        (plain, {"parameters": {"x": {}, "y": {}}}, "declares y"),
        (plain, {"parameters": {"x": {"requird": True}}}, "requird"),
        (plain, {"max_concurrency": "2"}, "maxConcurrency"),
    ],
)
def test_a_function_that_cannot_be_a_node_is_refused_by_name(function, options, cause):
    with pytest.raises(FlowkeelError, match=f"node shop.bad: .*{cause}"):
        node("shop.bad", **options)(function)


@pytest.mark.parametrize(("type_id", "cause"), [(plain, "expected a type id"), ("core.noop", "engine's own")])
def test_a_bad_type_id_is_refused(type_id, cause):
    with pytest.raises(FlowkeelError, match=cause):
        node(type_id)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    return tmp_path / "json.py"  # named after a library, which it must not replace


def test_a_file_loads_with_its_neighbours_a_bom_and_postponed_hints(file):
    (file.parent / "neighbour_of_nodes.py").write_text("LIMIT = 5")
    source = """\ufefffrom __future__ import annotations
import dataclasses, json
from neighbour_of_nodes import LIMIT
from flowkeel.sdk import node
@dataclasses.dataclass
class Point:
    x: int
@node("a")
def first(point: Point, limit: int = LIMIT) -> NotImported: return json.dumps(limit)
alias = first
"""
    file.write_bytes(source.replace("\n", "\r\n").encode())
    (loaded,) = load_nodes(file)
    assert loaded(None) == "5"
    assert loaded.signature.arguments({"point": {"x": 1}})["point"].x == 1


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, ": expected a Python file of nodes, found no such file"),
        ("x = 1", ": expected at least one function"),
        ("\ndef (", ":2: SyntaxError"),
        ("\n\nimport no_such_library", ":3: ModuleNotFoundError"),
        ("raise SystemExit(1)", ":1: SystemExit"),
        ("from flowkeel.sdk import node\n@node\ndef a(): ...", ":2: @node: expected a type id"),
        (
            "from flowkeel.sdk import node\na = node('t')(lambda: 1)\nb = node('t')(lambda: 2)",
            ": .* found two",
        ),
    ],
)
def test_a_file_that_does_not_load_is_explained(file, source, cause):
    if source is not None:
        file.write_text(source)
    with pytest.raises(FlowkeelError, match=f"json.py{cause}"):
        load_nodes(file)


def test_nodes_load_no_grpc_and_the_client_and_worker_no_tracing():
    program = """
import sys
from flowkeel.sdk import node, load_nodes
assert "grpc" not in sys.modules
from flowkeel.sdk import Client, Worker
assert not [name for name in sys.modules if name.startswith(("opentelemetry", "aiohttp"))]
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
