"""The benchmarks' workflows, each with the check of its answer."""

from dataclasses import dataclass, field
from typing import Any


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
        async def run():
            result = await client.run(self.workflow_id, self.inputs)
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


def chain(length, type_id="bench.step"):
    name = f"chain-{length}-{type_id.partition('.')[2]}"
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
