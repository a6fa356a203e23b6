"""The parts of one declared edge: its condition, its loopback, the data it carries, and its handle."""

from typing import Literal

from msgspec import UNSET, DecodeError

from flowkeel.expressions.conditions import check_regex, dot_path
from flowkeel.expressions.templates import ExpressionError
from flowkeel.model import core_types, plan, shapes
from flowkeel.model.bindings import Condition, Path
from flowkeel.model.values import ABSENT, Json, decode, json_equal
from flowkeel.planner.drafting.bindings import CONDITION_ROOTS, Argument, Binder, Use
from flowkeel.planner.drafting.nodes import DraftNode, accepts_input
from flowkeel.planner.report import Place, Report


def condition_of(
    written: shapes.Condition | None, source: DraftNode, place: Place, binder: Binder
) -> Condition | None:
    report = binder.report
    if written is None or not written.type:
        return None
    needed, unread = ("expression", "left") if written.type == "expression" else ("left", "expression")
    if getattr(written, unread) is not None:
        report.add("invalid_field", (*place, unread), f"expected no {unread} in a {written.type} condition")
    if written.type in ("truthy", "falsy", "expression") and written.right not in (UNSET, None):
        message = f"expected no right in a {written.type} condition, which would not look at it"
        report.refuse_new("invalid_field", (*place, "right"), message, "to compare, use equals", at_key=True)
    text = getattr(written, needed)
    if text is None:
        report.add("invalid_field", (*place, needed), f"expected {needed} in a {written.type} condition")
        return None
    first_use = len(binder.uses)
    if written.type == "expression":
        condition = Condition("expression", binder.expression(text, (*place, needed), CONDITION_ROOTS, None))
    else:
        try:
            left = dot_path(text)
        except ExpressionError as error:
            report.add("invalid_expression", (*place, needed), error.message, error.hint)
            return None
        binder.uses.append(Use(left, (*place, needed), None))
        condition = Condition(written.type, left, _right_side(written, (*place, "right"), report))
    # A condition is tested as its source settles, so it is the source that waits for what it reads.
    for use in binder.uses[first_use:]:
        if use.path.root == "source":
            use.path = Path("outputs", (source.id, *use.path.steps))
        elif use.path.root == "outputs" and use.path.steps[:1] != (source.id,):
            use.path, use.reader = Path("outputs", use.path.steps, optional=True), source.number
    return condition


def _right_side(written: shapes.Condition, place: Place, report: Report) -> Json:
    if written.type in ("truthy", "falsy"):
        return None
    if written.right is UNSET:
        report.add("invalid_field", place, f"expected right in a {written.type} condition")
        return None
    if written.type == "regex":
        try:
            check_regex(written.right)
        except ExpressionError as error:
            report.add("invalid_expression", place, error.message, error.hint)
    return written.right


def loopback_of(
    written: shapes.Loopback,
    source: DraftNode,
    target: DraftNode,
    place: Place,
    report: Report,
    *,
    plain: bool,
) -> plan.Loopback:
    """A `plain` edge has no condition and is no error route: out of an approval gate it means `refine`."""
    from_approval = source.type_id == core_types.APPROVAL_GATE
    on = written.on or ("refine" if from_approval and plain else None)
    if on and not from_approval:
        report.add("invalid_field", (*place, "on"), f"expected on only out of a {core_types.APPROVAL_GATE}")
    elif on and source.call and "actions" not in source.call.inputs:
        actions = source.config.get("actions", [])
        if isinstance(actions, list) and on not in actions:
            message = f'expected "refine" among the actions of {source.id}, for this loopback to follow'
            report.add("invalid_field", place, message, at_key=True)
    if name := written.history_input:
        history_place = (*place, "historyInput")
        if not from_approval:
            report.add(
                "invalid_field",
                history_place,
                f"expected historyInput only out of a {core_types.APPROVAL_GATE}",
            )
        else:
            _wire(target, name, history_place, report)
    default = "withdraw" if source.kind.is_gate else "fail"
    withdraws = (written.on_exhausted or default) == "withdraw"
    on_exhausted: Literal["fail", "withdraw"] = "withdraw" if withdraws else "fail"
    return plan.Loopback(written.max_iterations, on_exhausted, (), on, name, written.effects)


def carry(edge: plan.Edge, target: DraftNode, place: Place, binder: Binder) -> None:
    """Note the value that an edge with a `targetInput` delivers."""
    assert edge.target_input is not None
    place = (*place, "targetInput")
    if edge.loopback:
        hint = "only variables carry state from one visit to the next"
        binder.report.add("invalid_field", place, "expected no targetInput on a loopback edge", hint)
        return
    _wire(target, edge.target_input, place, binder.report)
    if edge.source_output is None:  # a whole value arrives masked, so no parameter can take a secret this way
        binder.uses.append(Use(Path("outputs", (edge.source,)), place, None))
    else:
        port = Path("outputs", (edge.source, edge.source_output))
        binder.uses.append(Use(port, place, None, target.call, edge.target_input))


def _wire(target: DraftNode, name: str, place: Place, report: Report) -> None:
    """Several edges may feed one input, as the arms of a branch do."""
    earlier = target.call.inputs.get(name) if target.call else None
    if earlier and earlier.place[0] == "edges":
        return
    if accepts_input(target, name, place, report) and target.call:
        target.call.inputs[name] = Argument(place)


def names_branch(handle: str, when: Json) -> bool:
    """A handle is a branch's `when` written as text. Numbers match by value."""
    if isinstance(when, str):
        return handle == when
    try:
        value = decode(handle)
    except (DecodeError, ArithmeticError, RecursionError):
        value = ABSENT
    return json_equal(value, when)
