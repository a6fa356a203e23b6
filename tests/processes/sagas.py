"""Workflows over the downstream service, and checks that these tests share."""

from itertools import pairwise

from flowkeel.model.records import TERMINAL_TYPES


def step(action, undo=None, *, compensation=None, **more):
    node = {"id": action, "typeId": "bank.act", "inputs": {"action": action}, **more}
    if undo:
        declared = {"nodeTypeId": "bank.act", "inputMapping": {"action": undo}}
        node["compensation"] = declared | {"retry": {"maxAttempts": 3, "backoffMs": 1}} | (compensation or {})
    return node


def in_order(workflow_id, *nodes, **settings):
    for node, following in pairwise(nodes):
        node["next"] = following["id"]
    return {"id": workflow_id, "nodes": list(nodes), "settings": settings}


def calling(workflow_id):
    return {"id": f"call-{workflow_id}", "typeId": "core.subWorkflow", "config": {"workflowId": workflow_id}}


def order(*, charge=None, **settings):
    """Reserve, charge and ship. Ship fails when the downstream service is scripted to decline it."""
    charge = charge or step("charge", "refund")
    return in_order("order", step("reserve", "release"), charge, step("ship"), **settings)


SHIPMENT = in_order("shipment", step("pack", "unpack"), step("dispatch"))
SHIPPED_ORDER = in_order(
    "shipped-order", step("reserve", "release"), step("charge", "refund"), calling("shipment")
)


def all_events(client, run_id):
    return client.list_events(run_id).events


def assert_one_whole_log(client, run_id):
    events = all_events(client, run_id)
    assert [event.sequence for event in events] == list(range(len(events)))
    assert len([event for event in events if event.type in TERMINAL_TYPES]) == 1
    completed = [event.node_id for event in events if event.type == "node.completed"]
    assert len(completed) == len(set(completed))


def until(client, run_id, holds):
    """Looks at the run again after each new event."""
    while not holds(run := client.get_run(run_id)):
        assert client.list_events(run_id, from_sequence=run.last_sequence + 1, wait_ms=30_000).events, run
    return run
