"""An undo's inputs: resolved once from recorded facts, with sensitive ones looked up only at dispatch."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from flowkeel.engine.compensation.state import NO_COMPENSATION, Undo, compensation_of
from flowkeel.engine.program import Program
from flowkeel.engine.secrets import masking, secret_parts
from flowkeel.engine.state import EffectFact, RunState
from flowkeel.expressions.evaluation import evaluator, gather_within
from flowkeel.expressions.scope import Scope
from flowkeel.model import core_types
from flowkeel.model.bindings import Constant, Path, paths_of
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.limits import Limits
from flowkeel.model.masking import MASK, Secrets
from flowkeel.model.node_types import NodeType
from flowkeel.model.operator import OperatorAction
from flowkeel.model.parameters import SKIP, Resolver, config_among, takes_input
from flowkeel.model.plan import Compensation
from flowkeel.model.values import ABSENT, Json, JsonObject, admit, decode, encode_within

_Evaluator = Callable[[Scope], Json]


class _Mapping(Struct):
    """A node's `compensation`, compiled."""

    node_type: NodeType
    resolver: Resolver
    values: dict[str, _Evaluator]
    lookups: list[tuple[str, _Evaluator]]  # each token inside a larger value, with the parameter that has it
    other_nodes: frozenset[str]
    references: tuple[str, ...]


_COMPILED: WeakKeyDictionary[Program, dict[str, _Mapping]] = WeakKeyDictionary()


def _mapping(program: Program, node_id: str) -> _Mapping:
    mappings = _COMPILED.get(program) or _COMPILED.setdefault(program, {})
    if node_id not in mappings:
        declared = program.by_id[node_id].spec.compensation
        assert declared is not None
        mappings[node_id] = _compile(declared, program.bundle.node_types[declared.type_id], node_id)
    return mappings[node_id]


def _compile(declared: Compensation, node_type: NodeType, node_id: str) -> _Mapping:
    bindings = declared.inputs
    paths = [(name, path) for name, binding in bindings.items() for path in paths_of(binding)]
    return _Mapping(
        node_type,
        Resolver(node_type, config_among(node_type, bindings)),
        {name: evaluator(binding) for name, binding in bindings.items()},
        [(name, evaluator(path)) for name, path in paths if not isinstance(bindings[name], Path)],
        frozenset(str(path.steps[0]) for _, path in paths if path.root == "outputs") - {node_id},
        # The planner lets a sensitive value flow only into a parameter that is declared sensitive.
        tuple(name for name in _sensitive(node_type) if not isinstance(bindings.get(name), Constant | None)),
    )


def _sensitive(node_type: NodeType) -> list[str]:
    return [name for name, parameter in node_type.parameters.items() if parameter.sensitive]


def visit_ends(state: RunState, body: tuple[str, ...]) -> None:
    """Keep what this visit's mappings read from the loop's other nodes, which are about to be cleared."""
    compensation = compensation_of(state)
    inside = frozenset(body)
    for fact in state.effect_facts[compensation.visit_cursors.get(body, 0) :]:
        if fact.node_id in inside and state.program.by_id[fact.node_id].spec.compensation is not None:
            for node_id in _mapping(state.program, fact.node_id).other_nodes & inside:
                kept = compensation.visit_outputs.setdefault(fact.effect_id, {})
                kept.setdefault(node_id, state.outputs.get(node_id, {}))
    compensation.visit_cursors[body] = len(state.effect_facts)


def _scope(state: RunState, fact: EffectFact, mapping: _Mapping, found: JsonObject | None = None) -> Scope:
    if found is None and (text := (state.compensation or NO_COMPENSATION).findings.get(fact.effect_id)):
        found = decode(text)
    outputs = {fact.node_id: (fact.outputs or {}) | (found or {})}
    for node_id in mapping.other_nodes:
        outputs[node_id] = state.outputs.get(node_id, {})
    if mapping.other_nodes and state.compensation is not None:
        outputs.update(state.compensation.visit_outputs.get(fact.effect_id, {}))
    scope = Scope(state.run_id, state.inputs, {}, outputs)
    if fact.item is not None:
        scope.item, scope.index = fact.item_value, fact.item
    return scope


def resolve(
    state: RunState, fact: EffectFact, found: JsonObject | None = None
) -> tuple[JsonObject, tuple[str, ...], Failure | None]:
    """The inputs to store, the names of those left out as sensitive, and why they are unusable if so.

    `found` are outputs that an operator reports, and that are not yet recorded.
    """
    mapping = _mapping(state.program, fact.node_id)
    scope = _scope(state, fact, mapping, found)
    try:
        for name, lookup in mapping.lookups:
            _found(name, lookup(scope))
        members = ((name, _found(name, value(scope))) for name, value in mapping.values.items())
        values = gather_within(members, "the undo's inputs", state.program.limits)
        _parameters(mapping.resolver, values, state.program.limits)
    except FlowkeelError as error:
        return {}, (), Failure(error.code, error.message)
    if mapping.references:
        values = {name: value for name, value in values.items() if name not in mapping.references}
    return values, mapping.references, None


def _found(name: str, value: Json) -> Json:
    if value is ABSENT:
        message = f"inputMapping.{name}: expected a value that the run recorded, found none"
        raise FlowkeelError("flowkeel.unresolved_input", message)
    return value


def _parameters(resolver: Resolver, values: JsonObject, limits: Limits) -> str:
    parameters = resolver.resolve(values)
    if parameters is SKIP:
        message = "expected every parameter that the undo needs, found one missing that would skip it"
        raise FlowkeelError("flowkeel.missing_parameter", message)
    return encode_within(parameters, "the undo's inputs", limits)


def _values(state: RunState, undo: Undo) -> JsonObject:
    if not undo.references:
        return undo.inputs
    mapping = _mapping(state.program, undo.node_id)
    scope = _scope(state, state.effect_facts[undo.fact], mapping)
    return undo.inputs | {name: mapping.values[name](scope) for name in undo.references}


def node_type_of(state: RunState, undo: Undo) -> NodeType:
    return undo.substitute or state.program.bundle.node_types[undo.type_id]


def task_inputs(state: RunState, undo: Undo) -> str:
    if undo.substitute is None:
        resolver = _mapping(state.program, undo.node_id).resolver
    else:
        resolver = Resolver(undo.substitute, {})
    return _parameters(resolver, _values(state, undo), state.program.limits)


def secret_values(state: RunState, undo: Undo) -> list[Json]:
    values = _values(state, undo)
    secrets = [values[name] for name in _sensitive(node_type_of(state, undo)) if name in values]
    if undo.references and (declared := state.program.by_id[undo.node_id].spec.compensation):
        scope = _scope(state, state.effect_facts[undo.fact], _mapping(state.program, undo.node_id))
        for name in undo.references:
            secrets += secret_parts.held_by(
                values[name], secret_parts.of_binding(state, declared.inputs[name], scope)
            )
    return secrets + _secrets_in_finding(state, undo)


def masked(state: RunState, undo: Undo) -> JsonObject:
    hidden = [name for name in _sensitive(node_type_of(state, undo)) if name in undo.inputs]
    secrets = Secrets(_secrets_in_finding(state, undo))
    shown = {name: secrets.scrub(masking.shown(state, value)) for name, value in undo.inputs.items()}
    return shown | dict.fromkeys([*hidden, *undo.references], MASK)


def _secrets_in_finding(state: RunState, undo: Undo) -> list[Json]:
    """The secrets that the outputs which an operator reported may repeat. They bypass a task's masking."""
    found = (state.compensation or NO_COMPENSATION).findings.get(undo.forward_effect_id)
    if not found:
        return []
    program = state.program
    secrets = [
        values.get(name) for values in (state.inputs, state.variables) for name in program.secret_variables
    ]
    sources = (program.nodes[link.source].id for link in program.by_id[undo.node_id].incoming)
    known = {each: state.outputs.get(each, {}) for each in sources} | {undo.node_id: decode(found)}
    for node_id, outputs in known.items():
        secrets += (outputs.get(port) for port in program.by_id[node_id].spec.sensitive_outputs)
    return secrets


def substituted(state: RunState, undo: Undo, action: OperatorAction) -> Undo:
    """The entry with another undo, or a refusal unless that undo could run on its inputs."""
    node_type = action.substitute
    if node_type is None or node_type.type_id in core_types.CORE_TYPES:
        raise FlowkeelError(
            "validation_error", "a substitute must be a node type that a worker has registered"
        )
    after = replace(undo, type_id=node_type.type_id, substitute=node_type, problem=None)
    if action.inputs_json:
        inputs = admit(action.inputs_json, "the substitute's inputs", state.program.limits)
        if not isinstance(inputs, dict):
            raise FlowkeelError("validation_error", "the substitute's inputs: expected a JSON object")
        after = replace(after, inputs=inputs, references=())
    elif undo.problem is not None:
        raise FlowkeelError("validation_error", "its inputs did not resolve, so give the substitute's inputs")
    else:
        secret = set(_sensitive(node_type_of(state, undo))) & {*undo.inputs, *undo.references}
        if leaked := sorted(secret.difference(_sensitive(node_type))):
            message = f"{leaked[0]} is sensitive, and {node_type.type_id} does not declare it so"
            raise FlowkeelError("validation_error", message)
    for name in (*after.inputs, *after.references):
        parameter = node_type.parameters.get(name)
        if not (node_type.accepts_any if parameter is None else takes_input(name, parameter)):
            message = f"{node_type.type_id} takes no input {name!r:.80}"
            raise FlowkeelError("validation_error", message)
    try:
        task_inputs(state, after)
    except FlowkeelError as error:
        raise FlowkeelError("validation_error", f"the substitute's inputs: {error.message}") from None
    return after
