"""The pure core alone: how its cost grows with a run's size, and what a 3-step run costs.

Run `python benchmarks/core_scaling.py`. It fails if ten times the work costs twenty times as much.
"""

import gc
import sys
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

from flowkeel.engine.commands import Start, TaskSucceeded, Tick
from flowkeel.engine.machine import decide
from flowkeel.engine.program import Program
from flowkeel.engine.state import RunState
from flowkeel.model.limits import DEFAULT_LIMITS
from flowkeel.model.node_types import NodeType, Parameter
from flowkeel.model.values import to_text
from flowkeel.planner.bundles import bundle_of
from flowkeel.planner.compiler import Catalogue, Document, compile_documents

Nodes = list[dict[str, Any]]

STEP = NodeType(
    "bench.step", parameters={"n": Parameter({"type": "integer"}, connectable=True, exposed=True)}
)
RUN_ID = "default/r0123456789abcdef0123456789abcde"
WORST_RATIO = 20


def chain(size: int) -> Nodes:
    nodes: Nodes = [{"id": "n0", "typeId": STEP.type_id, "inputs": {"n": "{{ inputs.n }}"}}]
    for number in range(1, size):
        read = f"{{{{ run.outputs.n{number - 1}.n }}}}"
        nodes[-1]["next"] = f"n{number}"
        nodes.append({"id": f"n{number}", "typeId": STEP.type_id, "inputs": {"n": read}})
    return nodes


def fan_out(size: int) -> Nodes:
    branches = [f"n{number}" for number in range(size - 2)]
    return [
        {"id": "fan", "typeId": "core.parallel", "config": {"branches": branches}, "after": "join"},
        *({"id": branch, "typeId": STEP.type_id} for branch in branches),
        {"id": "join", "typeId": "core.merge", "config": {"strategy": "concat"}},
    ]


def skip_cascade(size: int) -> Nodes:
    first, *rest = chain(size)
    return [first | {"disabled": True}, *rest]


def one_map(size: int) -> Nodes:
    config = {"items": "inputs.items", "typeId": STEP.type_id, "maxParallel": 100}
    return [{"id": "each", "typeId": "core.map", "config": config, "inputs": {"n": "{{ item }}"}}]


def program_of(nodes: Nodes) -> Program:
    types = {STEP.type_id: STEP}
    compiled = compile_documents([Document("", to_text({"id": "bench", "nodes": nodes}))], Catalogue(types))
    assert not compiled.issues, compiled.issues
    return Program(bundle_of("bench", compiled.plans, types), "bench", "", DEFAULT_LIMITS)


def run(program: Program, inputs_json: str) -> None:
    state = RunState(RUN_ID, program)
    tasks: deque[Any] = deque(decide(state, Start("bench", inputs_json), 0).effects)
    while state.ended_at_ms is None:
        tasks += decide(
            state, TaskSucceeded(tasks.popleft().token, '{"n":1}') if tasks else Tick(), 0
        ).effects
    assert state.terminal_status == "completed", state.terminal


def best_seconds(program: Program, inputs_json: str, runs: int = 1, tries: int = 5) -> float:
    best = float("inf")
    for _ in range(tries):
        gc.collect()
        started = perf_counter()
        for _ in range(runs):
            run(program, inputs_json)
        best = min(best, perf_counter() - started)
    return best / runs


def growth(name: str, shape: Callable[[int], Nodes], small: int) -> float:
    seconds, line = [], f"{name:13}"
    for size in (small, small * 10):
        inputs = {"items": list(range(size))} if shape is one_map else {"n": 1}
        seconds.append(best_seconds(program_of(shape(size)), to_text(inputs)))
        line += f"{size:>9,}: {seconds[-1] * 1000:6.1f} ms"
    ratio = seconds[1] / seconds[0]
    print(f"{line} {ratio:6.1f}x")
    return ratio


def main() -> int:
    seconds = best_seconds(program_of(chain(3)), '{"n":1}', runs=2000, tries=10)
    print(f"3-step chain: {seconds * 1e6:.1f} µs a run")
    ratios = [
        growth("chain", chain, 1000),
        growth("fan-out", fan_out, 1000),
        growth("skip cascade", skip_cascade, 1000),
        growth("map", one_map, 5000),
    ]
    return int(max(ratios) > WORST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
