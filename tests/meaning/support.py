"""Short ways to write definitions for the test kit."""

import pytest

from flowkeel.sdk import FlowkeelError

UNDO = {"nodeTypeId": "t.undo"}


def flow(*nodes, id="w", **more):
    return {"id": id, "nodes": list(nodes), **more}


def n(id, type="core.noop", **more):
    return {"id": id, "typeId": type, **more}


def work(id, **more):
    return n(id, "t.work", **more)


def call(id, workflow, config=(), **more):
    return n(id, "core.subWorkflow", config={"workflowId": workflow, **dict(config)}, **more)


def wait(id, **more):
    return n(id, "core.interrupt", config={"kind": "external-event", "data": {"eventType": id}}, **more)


def choice(id, expression, default=None, **branches):
    config = {"expression": expression, "branches": [{"when": w, "target": t} for w, t in branches.items()]}
    return n(id, "core.conditional", config=config | ({"default": default} if default else {}))


def edge(source, target, when=None, **more):
    """`when` is an output that must be truthy, or with a leading `!` falsy."""
    test = when and {"condition": {"type": "falsy" if when[0] == "!" else "truthy", "left": when.lstrip("!")}}
    return {"sourceNodeId": source, "targetNodeId": target, **(test or {}), **more}


def issues(flowkeel, *definitions, **options):
    with pytest.raises(FlowkeelError) as refusal:
        flowkeel.register(*definitions, **options)
    return refusal.value.issues


def ran(flowkeel):
    return [each.node_id for each in flowkeel.calls("t.work")]
