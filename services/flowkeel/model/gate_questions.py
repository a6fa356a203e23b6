"""What makes a gate's question answerable. The planner checks what is constant, and the gate the rest."""

from typing import Final

from flowkeel.model import core_types
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.parameters import Resolver
from flowkeel.model.plan import Conditional, Node, Plan
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import Json, JsonObject

_GATE_OF_KIND: Final = {"approval": core_types.APPROVAL_GATE, "clarification": core_types.CLARIFICATION_GATE}
_KIND_OF_GATE: Final = {gate: kind for kind, gate in _GATE_OF_KIND.items()}
_NAMED_BY: Final = {"external-event": "eventType", "custom": "customKind"}


def question_of(type_id: str, parameters: JsonObject) -> tuple[str, JsonObject]:
    """The interrupt's kind and data. A FlowkeelError names the parameter at fault in its details."""
    if "resumeSchema" in parameters:
        _check_schema(parameters["resumeSchema"], "resumeSchema")
    is_generic = type_id == core_types.INTERRUPT
    if is_generic:
        kind, data = parameters["kind"], _checked_data(parameters["kind"], parameters["data"])
    else:
        kind = _KIND_OF_GATE[type_id]
        data = {name: value for name, value in parameters.items() if name not in ("timeoutMs", "profile")}
    if kind == "approval":
        needed, listed = data.get("requiredApprovals", 1), len(data.get("approversList", ()))
        if 0 < listed < needed:
            message = f"approversList: expected at least the {needed} of requiredApprovals, found {listed}"
            raise _invalid("data" if is_generic else "approversList", message)
    for question in data["questions"] if kind == "clarification" else ():
        _check_schema(question.get("schema", True), "data" if is_generic else "questions")
    return kind, data


def _checked_data(kind: str, data: JsonObject) -> JsonObject:
    """`core.interrupt` takes as `data` what the gate of its kind takes as parameters."""
    if kind in _GATE_OF_KIND:
        try:
            checked = Resolver(core_types.DECLARATIONS[_GATE_OF_KIND[kind]], {}).resolve(data)
        except FlowkeelError as error:
            raise _invalid("data", error.message) from None
        assert isinstance(checked, dict)
        return data | checked
    if not isinstance(data.get(_NAMED_BY[kind]), str):
        raise _invalid("data", f"data.{_NAMED_BY[kind]}: expected a string")
    if kind == "external-event":
        data = {**data, "correlation": data.get("correlation", {})}
        if not isinstance(data["correlation"], dict):
            raise _invalid("data", "data.correlation: expected an object")
    return data


def _check_schema(schema: Json, parameter: str) -> None:
    try:
        compile_schema(schema)
    except FlowkeelError as error:
        raise _invalid(parameter, f"{parameter}: {error.message}") from None


def _invalid(parameter: str, message: str) -> FlowkeelError:
    return FlowkeelError("flowkeel.invalid_parameter", message, details={"parameter": parameter})


def gates_that_route_refine(plan: Plan) -> set[str]:
    """The gates after which something tells `refine` from `accept`: a loopback, or a test on every way on."""
    nodes = {node.id: node for node in plan.nodes}
    looping, tested, untested = set(), set(), set()
    for edge in plan.edges:
        if not core_types.kind_of(nodes[edge.source].type_id).is_gate or edge.rule == "any_failed":
            continue
        if edge.loopback and edge.loopback.on:
            looping.add(edge.source)
        elif edge.condition is not None or _tests_answer(nodes[edge.target], edge.source):
            tested.add(edge.source)
        else:
            untested.add(edge.source)
    for node in plan.nodes:
        tested.update(read.node for read in node.reads if _tests_answer(node, read.node))
    return looping | (tested - untested)


def _tests_answer(node: Node, gate: str) -> bool:
    return isinstance(node.action, Conditional) and any(read.node == gate for read in node.reads)
