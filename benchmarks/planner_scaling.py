"""How long the planner takes to read and compile definitions of 1,000 and 10,000 nodes.

Run `python benchmarks/planner_scaling.py`. It fails if 10,000 nodes take a second, or if time grows much
faster than size.
"""

import json
import sys
import time

from flowkeel.model.node_types import NodeType, Parameter
from flowkeel.planner.compiler import Catalogue, Document, compile_documents
from flowkeel.planner.export import to_yaml

SIZES = (1_000, 10_000)
REPEATS = 3
BUDGET_S = 1.0
WORST_GROWTH = 20

PORT = Parameter({"type": "integer"}, connectable=True, exposed=True)
CATALOGUE = Catalogue({"bench.step": NodeType("bench.step", parameters={"n": PORT})}, {})


def step(number, **fields):
    return {"id": f"n{number}", "typeId": "bench.step", **fields}


def chain(size):
    """Each node reads the one before it."""
    nodes = [
        step(n, inputs={"n": f"{{{{ run.outputs.n{n - 1}.n }}}}"}, next=f"n{n + 1}") for n in range(size)
    ]
    nodes[0]["inputs"]["n"] = 0
    del nodes[-1]["next"]
    return {"nodes": nodes}


def fan_out(size):
    branches = [step(n, inputs={"n": n}) for n in range(size - 2)]
    config = {"branches": [branch["id"] for branch in branches]}
    fan = {"id": "fan", "typeId": "core.parallel", "config": config, "after": "join"}
    return {
        "nodes": [fan, *branches, {"id": "join", "typeId": "core.merge", "config": {"strategy": "concat"}}]
    }


def skip_cascade(size):
    """Declared edges, each with a condition."""
    condition = {"type": "truthy", "left": "go"}
    edges = [
        {"id": f"e{n}", "sourceNodeId": f"n{n}", "targetNodeId": f"n{n + 1}", "condition": condition}
        for n in range(size - 1)
    ]
    return {"nodes": [step(n) for n in range(size)], "edges": edges}


def seconds_to_compile(text):
    best = float("inf")
    for _ in range(REPEATS):
        started = time.process_time()
        issues = compile_documents([Document("", text)], CATALOGUE).issues
        best = min(best, time.process_time() - started)
        assert not issues, issues
    return best


def main():
    print(f"{'graph':14}{'syntax':8}{'1,000':>10}{'10,000':>10}{'growth':>9}")
    passed = True
    for graph in (chain, fan_out, skip_cascade):
        for syntax, write in (("JSON", json.dumps), ("YAML", to_yaml)):
            small, large = (seconds_to_compile(write({"id": "bench", **graph(size)})) for size in SIZES)
            times = f"{small * 1e3:7.0f} ms{large * 1e3:7.0f} ms{large / small:8.1f}x"
            print(f"{graph.__name__:14}{syntax:8}{times}")
            passed = passed and large < BUDGET_S and large / small < WORST_GROWTH
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
