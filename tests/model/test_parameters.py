from decimal import Decimal
from itertools import permutations

import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.node_types import CircuitBreaker, NodeType, Parameter, Throttle
from flowkeel.model.parameters import SKIP, Resolver, check_node_type
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import encode


def open_to_all(schema=True, **flags):
    return Parameter(schema, **{"connectable": True, "exposed": True, "configurable": True, **flags})


def resolve(parameters, config=None, inputs=None, **options):
    return Resolver(NodeType("shop.pack", parameters=parameters, **options), config or {}).resolve(
        inputs or {}
    )


def failure(*arguments):
    with pytest.raises(FlowkeelError) as caught:
        resolve(*arguments)
    return caught.value


@pytest.mark.parametrize("value", [None, "", 0, False, [], {}, "text"])
def test_input_then_config_then_default_then_schema_default_by_presence(value):
    lowest = {"default": "schema"}
    for resolved in (
        resolve({"x": open_to_all(lowest, default="type")}, {"x": "config"}, {"x": value}),
        resolve({"x": open_to_all(lowest, default="type")}, {"x": value}),
        resolve({"x": Parameter(lowest, default=value)}),
        resolve({"x": Parameter({"default": value})}),
    ):
        assert encode(resolved) == encode({"x": value})


@pytest.mark.parametrize("flags", [{}, {"connectable": True}, {"exposed": True}])
def test_closed_ports_and_undeclared_keys_deliver_nothing(flags):
    given = {"x": 1, "other": 1, "__other": 1}
    assert resolve({"x": Parameter(**flags)}, given, given) == {}


def test_an_internal_parameter_takes_input_and_never_config():
    assert resolve({"__x": Parameter()}, {}, {"__x": 1}) == {"__x": 1}
    assert resolve({"__x": open_to_all()}, {"__x": 1}) == {}


def test_all_missing_parameters_are_listed_and_nothing_is_validated():
    needed = open_to_all(required=True)
    error = failure({"a": needed, "bad": open_to_all(False), "b": needed, "c": needed}, {"bad": 1, "c": None})
    assert (error.code, error.details) == ("flowkeel.missing_parameter", {"parameters": ["a", "b"]})


def test_skip_beats_missing_and_invalid_in_any_order():
    declared = {
        "skips": open_to_all(required=True, when_missing="skip"),
        "fails": open_to_all(required=True),
        "bad": open_to_all({"type": "string"}, default=1),
    }
    for order in permutations(declared.items()):
        assert resolve(dict(order)) is SKIP


def test_only_a_required_parameter_with_no_value_at_all_skips():
    assert resolve({"x": open_to_all(when_missing="skip")}) == {}
    flags = {"required": True, "when_missing": "skip"}
    assert resolve({"x": open_to_all(**flags)}, {}, {"x": None}) == {"x": None}
    assert resolve({"x": open_to_all(default=None, **flags)}) == {"x": None}
    assert (
        failure({"x": open_to_all({"type": "string"}, **flags)}, {"x": None}).code
        == "flowkeel.invalid_parameter"
    )


@pytest.mark.parametrize(
    ("schema", "value", "keywords"),
    [
        ({"type": "string", "enum": ["a"]}, None, ["type"]),
        ({"enum": ["a"], "minLength": 9}, "hunter2", ["enum"]),
        ({"minLength": 9, "pattern": "^a"}, "hunter2", ["minLength", "pattern"]),
        ({"type": ["string", "null"], "minLength": 1}, None, []),
        ({"enum": [1]}, True, ["enum"]),
        ({"enum": [{"a": 1, "b": 2}]}, {"b": 2.0, "a": 1}, []),
        ({"format": "email"}, "hunter2", ["format"]),
        ({"format": "shoe-size"}, "hunter2", []),
        ({"maximum": 2**70}, 2**70 + 1, ["maximum"]),
        ({"maximum": 1}, Decimal("1.00000000000000000001"), ["maximum"]),
        ({"additionalProperties": {"type": "string"}}, {"hunter2": 1}, ["type"]),
        (
            {"properties": {"a": True}, "additionalProperties": False},
            {"hunter2": 1},
            ["additionalProperties"],
        ),
        (
            {"required": ["a"], "propertyNames": {"maxLength": 1}},
            {"hunter2": 1},
            ["propertyNames", "required"],
        ),
        ({"$defs": {"n": {"minimum": 1}}, "items": {"$ref": "#/$defs/n"}}, [0, 0], ["minimum"]),
        ({"pattern": "^(a+)+$"}, "a" * 100 + "!", ["pattern"]),
    ],
)
def test_failing_keywords_are_named_and_the_value_is_not(schema, value, keywords):
    if not keywords:
        assert resolve({"x": open_to_all(schema)}, {"x": value}) == {"x": value}
        return
    error = failure({"x": open_to_all(schema), "y": open_to_all({"type": "null"}, default=1)}, {"x": value})
    assert {name: sorted(found) for name, found in error.details["constraints"].items()} == {
        "x": keywords,
        "y": ["type"],
    }
    assert "hunter2" not in error.message


@pytest.mark.parametrize("name", ["null", "boolean", "integer", "number", "string", "array", "object"])
def test_a_plain_type_is_judged_as_the_library_judges_it(name):
    plain, general = compile_schema({"type": name}), compile_schema({"type": name, "$comment": "not plain"})
    for value in (
        None,
        True,
        1,
        1.0,
        1.5,
        2**80,
        Decimal("1e400"),
        Decimal("0.10000000000000000001"),
        "1",
        [],
        {},
    ):
        assert plain.violations(value) == general.violations(value)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "text"}, "unknown type"),
        ({"pattern": "("}, "broken pattern"),
        ({"pattern": "(?=a)"}, "lookaround"),
        ({"minimum": "1"}, "'minimum'"),
    ],
)
def test_a_broken_schema_is_the_node_types_fault(schema, words):
    [issue] = check_node_type(NodeType("shop.pack", parameters={"x": Parameter(schema)}))
    assert issue.path == "parameters.x.schema"
    assert words in issue.message


def test_a_schema_cannot_refer_to_a_file(tmp_path):
    (other := tmp_path / "other.json").write_text('{"type": "string"}')
    with pytest.raises(FlowkeelError, match="nothing is fetched"):
        compile_schema({"$ref": other.as_uri()})


def test_a_throttle_needs_positive_numbers():
    issues = check_node_type(
        NodeType("shop.pack", throttle=Throttle(CircuitBreaker(1, 0), max_concurrency=0))
    )
    assert [issue.path for issue in issues] == ["throttle.circuitBreaker.openMs", "throttle.maxConcurrency"]


def test_dynamic_parameters_are_ordinary_ones_from_the_nodes_config():
    port = {"connectable": True, "exposedByDefault": True}
    config = {
        "dynamicParameters": [
            {"name": "a", "dataType": "json", **port},
            {"name": "declared", "dataType": "string", **port},
            {"name": "hidden", "connectable": True, "exposedByDefault": False},
        ]
    }
    declared = {"declared": open_to_all()}
    assert resolve(declared, config, {"a": {}, "declared": 1, "hidden": 1}) == {"a": {}, "declared": 1}
    assert failure(declared, config, {"a": []}).details == {"constraints": {"a": ["type"]}}
    assert resolve({}, {}, {**config, "a": {}}) == {}
    assert "exposedByDefault" in failure({}, {"dynamicParameters": [{"name": "a"}]}).message
    assert "twice" in failure({}, {"dynamicParameters": [{"name": "a", **port}] * 2}).message


def test_a_bundle_is_spread_over_open_ports_and_a_direct_input_wins():
    declared = {"a": open_to_all(), "b": open_to_all(), "hidden": open_to_all(exposed=False)}
    bundle = {"a": 1, "b": 1, "hidden": 1, "other": 1}
    assert resolve(declared, {}, {"input": bundle, "b": None}) == {"a": 1, "b": None}
    assert resolve({"input": open_to_all()}, {}, {"input": [1]}) == {"input": [1]}


def test_accepts_any_passes_what_is_undeclared_and_still_guards_what_is_declared():
    config, inputs = {"a": 1, "b": 1, "closed": 1}, {"b": 2, "input": {"c": 3}, "closed": 2}
    resolved = resolve({"closed": Parameter()}, config, inputs, accepts_any=True)
    assert resolved == {"a": 1, "b": 2, "input": {"c": 3}}
