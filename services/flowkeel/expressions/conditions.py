"""The seven conditions that an edge can carry."""

from collections.abc import Callable

from flowkeel.expressions.cel.budget import Meter, OverBudget
from flowkeel.expressions.cel.tokens import ExpressionError
from flowkeel.expressions.evaluation import evaluator
from flowkeel.expressions.lookups import expression_failed
from flowkeel.expressions.patterns import compile_pattern, matches
from flowkeel.expressions.scope import Scope
from flowkeel.model.bindings import Condition, Path
from flowkeel.model.schemas import type_of
from flowkeel.model.values import ABSENT, Json, json_equal


def predicate(condition: Condition) -> Callable[[Scope], bool]:
    """Raises FlowkeelError if an `expression` gives no boolean, or a `regex` would take too long."""
    left = evaluator(condition.left, strict=condition.type == "expression")
    right = condition.right
    match condition.type:
        case "truthy":
            return lambda scope: _truthy(left(scope))
        case "falsy":
            return lambda scope: not _truthy(left(scope))
        case "equals":
            return lambda scope: json_equal(left(scope), right)
        case "notEquals":
            return lambda scope: not json_equal(left(scope), right)
        case "contains":
            return lambda scope: _contains(left(scope), right)
        case "regex":
            return lambda scope: _matches(left(scope), right)
        case "expression":
            return lambda scope: _verdict(left(scope))


def check_regex(pattern: Json) -> None:
    """Raises ExpressionError unless `pattern` can be a `regex` condition's `right`."""
    if not isinstance(pattern, str):
        raise ExpressionError(f"expected a regular expression as a string, found {type_of(pattern)}")
    compile_pattern(pattern)


def dot_path(left: str) -> Path:
    """A condition's `left`: keys and list positions in the source's outputs, joined by dots."""
    steps = tuple(left.split("."))
    if not all(steps):
        raise ExpressionError("expected a dot path such as `order.paid`, found an empty segment")
    if "{{" in left:
        raise ExpressionError(
            "expected a dot path such as `order.paid`, found a template",
            "to compute, use a condition of type `expression`",
        )
    return Path("source", steps)


def _truthy(value: Json) -> bool:
    return value is not ABSENT and (bool(value) or isinstance(value, list | dict))


def _contains(value: Json, wanted: Json) -> bool:
    if isinstance(value, str):
        return isinstance(wanted, str) and wanted in value
    return isinstance(value, list) and any(json_equal(element, wanted) for element in value)


def _matches(value: Json, pattern: str) -> bool:
    try:
        return isinstance(value, str) and matches(Meter(), value, pattern)
    except (ExpressionError, OverBudget) as error:
        raise expression_failed(str(error)) from None


def _verdict(value: Json) -> bool:
    if isinstance(value, bool):
        return value
    raise expression_failed(f"expected a condition to give true or false, found {type_of(value)}")
