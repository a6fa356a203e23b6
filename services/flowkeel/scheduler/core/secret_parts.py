"""The secrets inside a sensitive input such as `Bearer {{ inputs.token }}`, which a task may repeat alone."""

from collections.abc import Iterable

from flowkeel.model.bindings import Binding, Path, Scope
from flowkeel.model.lookups import finder
from flowkeel.model.templates import paths_of
from flowkeel.model.values import Json
from flowkeel.scheduler.core.program import Program


def secret_parts(program: Program, bindings: Iterable[Binding], scope: Scope) -> list[Json]:
    return [
        finder(path)(scope)
        for binding in bindings
        if not isinstance(binding, Path)
        for path in paths_of(binding)
        if _is_secret(program, path)
    ]


def _is_secret(program: Program, path: Path) -> bool:
    if path.root in ("inputs", "vars"):
        return bool(path.steps) and path.steps[0] in program.secret_variables
    if path.root != "outputs" or len(path.steps) < 2:
        return False
    source = program.by_id[str(path.steps[0])]
    ports = source.node.sensitive_outputs
    return bool(ports) if source.is_map else path.steps[1] in ports
