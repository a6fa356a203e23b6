"""The secrets inside a sensitive value such as `?key={{ inputs.key }}`, which a task may repeat alone.

They go with the value into variables, to children and back, so they are known wherever it is used.
"""

from collections.abc import Iterable, Mapping, Sequence

from flowkeel.engine.program import Program, ProgramNode
from flowkeel.engine.state import Parts, RunState
from flowkeel.expressions.lookups import finder
from flowkeel.expressions.scope import Scope
from flowkeel.model.bindings import Binding, Path, paths_of
from flowkeel.model.masking import scalars_of
from flowkeel.model.plan import SubWorkflow
from flowkeel.model.values import ABSENT, Json, to_text


def of_binding(state: RunState, binding: Binding, scope: Scope) -> list[Json]:
    parts: list[Json] = []
    for path in paths_of(binding):
        if _is_secret(state.program, path):
            value = finder(path)(scope)
            if path is not binding:
                parts += scalars_of(value)
            known = {"inputs": state.input_parts, "vars": state.variable_parts}.get(path.root)
            if known and value is not ABSENT:
                parts += held_by(value, known.get(str(path.steps[0]), ()))
    return list(dict.fromkeys(parts))


def of_inputs(state: RunState, node: ProgramNode, names: Iterable[str]) -> Parts | None:
    """Those of a node's inputs, as the run stands now."""
    bindings: Mapping[str, Binding] = node.spec.inputs
    if isinstance(action := node.spec.action, SubWorkflow):
        mapped = {name: Path("vars", (variable,)) for name, variable in action.input_mapping.items()}
        bindings = {**mapped, **bindings}
    found = ((name, of_binding(state, bindings[name], state.scope())) for name in names if name in bindings)
    return {name: parts for name, parts in found if parts} or None


def held_by(value: Json, parts: Sequence[Json]) -> list[Json]:
    """Those that stand inside the value's texts: no other need be remembered with it."""
    if not parts:
        return []
    whole, text = set(scalars_of(value)), to_text(value)
    written = ((part, _escaped(part)) for part in parts if part not in whole)
    # An object that is put into text has its strings escaped once more.
    return [part for part, once in written if once in text or _escaped(once) in text]


def _escaped(part: Json) -> str:
    return to_text(part)[1:-1] if isinstance(part, str) else to_text(part)


def _is_secret(program: Program, path: Path) -> bool:
    if path.root in ("inputs", "vars"):
        return bool(path.steps) and path.steps[0] in program.secret_variables
    if path.root != "outputs" or len(path.steps) < 2:
        return False
    source = program.by_id[str(path.steps[0])]
    ports = source.spec.sensitive_outputs
    return bool(ports) if source.is_map else path.steps[1] in ports
