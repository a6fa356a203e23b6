"""The benchmarks' workflows, each with the check of its answer."""

from dataclasses import dataclass, field
from functools import reduce
from random import Random
from typing import Any
from uuid import UUID


@dataclass(frozen=True)
class Workload:
    """The first definition is the one to run."""

    definitions: list[dict]
    outputs: Any
    inputs: dict = field(default_factory=lambda: {"x": 0})
    status: str = "completed"
    compensation_status: str = "none"

    @property
    def workflow_id(self):
        return self.definitions[0]["id"]

    def check(self, status, compensation_status, outputs):
        expected = (self.status, self.compensation_status, self.outputs)
        if (status, compensation_status, outputs or None) != expected:
            raise AssertionError(f"{self.workflow_id} gave {status}, {compensation_status}, {outputs!r:.200}")

    def through(self, client):
        async def run(inputs=self.inputs, **options):
            result = await client.run(self.workflow_id, inputs, **options)
            self.check(result.status, result.compensation_status, result.outputs)

        return run


def steps(type_ids, template="{{ %s }}"):
    """A chain in which each step's input is bound to the output of the one before."""
    nodes = []
    for index, type_id in enumerate(type_ids):
        source = f"run.outputs.s{index - 1}.output" if index else "inputs.x"
        nodes.append({"id": f"s{index}", "typeId": type_id, "inputs": {"x": template % source}})
        if index:
            nodes[-2]["next"] = f"s{index}"
    return nodes


def chain(length, type_id="bench.step", name=None):
    name = name or f"chain-{length}-{type_id.partition('.')[2]}"
    return Workload([{"id": name, "nodes": steps([type_id] * length)}], {f"s{length - 1}": length})


def fan_out(width):
    branches = [{"id": f"s{x}", "typeId": "bench.step", "inputs": {"x": x}} for x in range(width)]
    split = {"branches": [branch["id"] for branch in branches]}
    nodes = [
        {"id": "split", "typeId": "core.parallel", "config": split, "after": "join"},
        *branches,
        {"id": "join", "typeId": "core.merge", "config": {"strategy": "concat"}},
    ]
    return Workload([{"id": f"fan-out-{width}", "nodes": nodes}], {"join": list(range(1, width + 1))})


def saga(length):
    nodes = steps(["bench.step"] * length + ["bench.fail"])
    for node in nodes[:-1]:
        mapping = {"x": f"${{nodes.{node['id']}.output.output}}"}
        node["compensation"] = {"nodeTypeId": "bench.step", "inputMapping": mapping}
    return Workload(
        [{"id": f"saga-{length}", "nodes": nodes}], None, status="failed", compensation_status="completed"
    )


def parent_and_child():
    keep = {"id": "keep", "typeId": "core.setVariable", "inputs": {"y": "{{ run.outputs.s0.output }}"}}
    variables = [{"name": "x"}, {"name": "y"}]
    child = {"id": "child", "variables": variables, "nodes": [*steps(["bench.step"]), keep]}
    config = {"workflowId": "child", "inputMapping": {"x": "x"}, "outputMapping": {"y": "y"}}
    nodes = [
        {"id": "call", "typeId": "core.subWorkflow", "config": config, "next": "answer"},
        {"id": "answer", "typeId": "core.transform", "config": {"expression": "vars.y"}},
    ]
    return Workload([{"id": "parent", "variables": variables, "nodes": nodes}, child], {"answer": 1})


def payload(size_bytes):
    """Three steps, each handed all of a list of records that is about this size as JSON.

    The records vary as real ones do, since repeated ones would cost the database little to compress.
    """
    random, words = Random(9), ["fragile", "gift", "before noon", "call first", "café", "blue", "back door"]
    rows = [
        {
            "sku": str(UUID(int=random.getrandbits(128))),
            "count": index % 97,
            "price": random.randrange(100_000) / 100,
            "note": " ".join(random.choices(words, k=3)),
        }
        for index in range(max(size_bytes // 110, 1))
    ]
    definition = {"id": f"payload-{size_bytes}", "nodes": steps(["bench.echo"] * 3)}
    return Workload([definition], {"s2": rows}, {"x": rows})


def computed(length):
    """Each input is the result of an expression, not a plain path."""
    nodes = steps(["bench.step"] * length, "{{ %s * 2 + size(inputs.name) }}")
    answer = reduce(lambda x, _: x * 2 + len("abc") + 1, range(length), 0)
    inputs = {"x": 0, "name": "abc"}
    return Workload([{"id": f"computed-{length}", "nodes": nodes}], {f"s{length - 1}": answer}, inputs)


def conditional(length):
    """Each edge has a condition that is an expression."""
    nodes = steps(["bench.step"] * length)
    condition = {"type": "expression", "expression": "outputs.output > 0 && inputs.x == 0"}
    edges = [
        {"sourceNodeId": node["id"], "targetNodeId": node.pop("next"), "condition": condition}
        for node in nodes[:-1]
    ]
    definition = {"id": f"conditional-{length}", "nodes": nodes, "edges": edges}
    return Workload([definition], {f"s{length - 1}": length})


def mapped(count):
    config = {"items": "inputs.items", "typeId": "bench.step"}
    node = {"id": "each", "typeId": "core.map", "config": config, "inputs": {"x": "{{ item }}"}}
    items = list(range(count))
    return Workload([{"id": "mapped", "nodes": [node]}], {"each": [x + 1 for x in items]}, {"items": items})


def undone_map(count, ordering_model):
    """A map, a failure, and an undo for each item."""
    workload = mapped(count)
    [each] = workload.definitions[0]["nodes"]
    each |= {"next": "s0", "compensation": {"nodeTypeId": "bench.step", "inputMapping": {"x": 0}}}
    settings = {"compensation": {"triggers": ["node-failure"], "orderingModel": ordering_model}}
    definition = {"id": "undone-map", "settings": settings, "nodes": [each, *steps(["bench.fail"])]}
    return Workload([definition], None, workload.inputs | {"x": 0}, "failed", "completed")


def loop(visits):
    again = {"when": True, "target": "step", "loopback": {"maxIterations": visits}}
    test = {"expression": f"vars.x < {visits}", "branches": [again], "default": "answer"}
    keep = {"x": "{{ run.outputs.step.output }}"}
    nodes = [
        {"id": "step", "typeId": "bench.step", "inputs": {"x": "{{ vars.x }}"}, "next": "keep"},
        {"id": "keep", "typeId": "core.setVariable", "inputs": keep, "next": "test"},
        {"id": "test", "typeId": "core.conditional", "config": test},
        {"id": "answer", "typeId": "core.transform", "config": {"expression": "vars.x"}},
    ]
    return Workload(
        [{"id": f"loop-{visits}", "variables": [{"name": "x"}], "nodes": nodes}], {"answer": visits}
    )


def streamed(chunks):
    return Workload([{"id": "streamed", "nodes": steps(["bench.stream"])}], {"s0": chunks}, {"x": chunks})


def keyed(limit):
    """The 3-step chain, with at most `limit` runs at once for each `inputs.account`."""
    settings = {"concurrency": {"limit": limit, "key": "inputs.account"}}
    definition = {"id": f"keyed-{limit}", "settings": settings, "nodes": steps(["bench.step"] * 3)}
    return Workload([definition], {"s2": 3})


def held_back():
    """The 3-step chain, once the signal `go` has come."""
    config = {"kind": "external-event", "data": {"eventType": "go"}}
    gate = {"id": "gate", "typeId": "core.interrupt", "config": config, "next": "s0"}
    return Workload([{"id": "held-back", "nodes": [gate, *steps(["bench.step"] * 3)]}], {"s2": 3})
