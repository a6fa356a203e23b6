"""Shorthands for sagas in the test kit."""

from flowkeel.sdk import node
from tests.support.core import core


@node("t.do")
def do(payment: str = "") -> dict:
    return {"id": "made"}


@node("t.undo")
def undo(id: str) -> None:
    pass


@node("t.cancel")
def cancel() -> None:
    pass


def paid(node_id, **fields):
    """A node with an undo, which gets the id that the node returned."""
    undo = {"nodeTypeId": "t.undo", "inputMapping": {"id": f"${{nodes.{node_id}.output.id}}"}}
    return {"id": node_id, "typeId": "t.do", "compensation": undo, **fields}


def plain(node_id, **fields):
    return {"id": node_id, "typeId": "t.do", **fields}


def mailed(node_id, **fields):
    return plain(node_id, irreversibleEffect=True, **fields)


def call(workflow_id, covered=False, **fields):
    """`covered` gives the calling node an undo of its own."""
    undo = {"compensation": {"nodeTypeId": "t.cancel"}} if covered else {}
    return core("call", "subWorkflow", {"workflowId": workflow_id}, **undo, **fields)


def register(flowkeel, *definitions):
    flowkeel.register(*definitions, nodes=[do, undo, cancel])


def run(flowkeel, *definitions):
    register(flowkeel, *definitions)
    return flowkeel.run(definitions[0]["id"])


def entries(run):
    return [(each.node_id, each.state, each.reason or "") for each in run.compensation.entries]


def owed(flowkeel):
    return [each.run_id for each in flowkeel.client.list_owed().items]


def calls_of(flowkeel, node_id, type_id="t.do"):
    return [each for each in flowkeel.calls(type_id) if each.node_id == node_id]
