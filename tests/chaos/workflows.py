"""The workflows that run during chaos, each with the outcome and the effects that it must have."""

from dataclasses import dataclass

from tests.processes.sagas import in_order

UNDO = "undo-"
_ORDER = "{{ inputs.order }}"
_ITEMS = 3


@dataclass(frozen=True)
class Kind:
    """`stages` are the effects, in order. Those of one stage may come in any order."""

    workflow_id: str
    status: str
    stages: tuple[str, ...]
    children: int = 0

    @property
    def compensation_status(self):
        return "completed" if any(UNDO in stage for stage in self.stages) else "none"


def _act(action, type_id="chaos.act"):
    undo = {"order": "${inputs.order}", "action": UNDO + action}
    return {
        "id": action,
        "typeId": type_id,
        "inputs": {"order": _ORDER, "action": action},
        "settings": {"retry": {"maxAttempts": 10, "backoffMs": 50}, "onUnknownOutcome": "compensate"},
        "compensation": {"nodeTypeId": "chaos.act", "inputMapping": undo},
    }


def _act_on_item(action, item, same_item):
    node = _act(action)
    node["inputs"]["item"] = item
    node["compensation"]["inputMapping"]["item"] = same_item
    return node


def _mapped(**over):
    return {"typeId": "core.map", "config": {"items": str([*range(_ITEMS)]), **over}}


def _map(action):
    return _act_on_item(action, "{{ item }}", "${item}") | _mapped(typeId="chaos.act")


def _children(workflow_id):
    return {"id": "children", "inputs": {"order": _ORDER, "item": "{{ item }}"}} | _mapped(
        workflowId=workflow_id
    )


def _each(action):
    return " ".join(f"{action}-{item}" for item in range(_ITEMS))


def _child(workflow_id):
    config = {"workflowId": workflow_id}
    return {"id": "child", "typeId": "core.subWorkflow", "config": config, "inputs": {"order": _ORDER}}


def _delay(delay_ms):
    return {"id": "wait", "typeId": "core.delay", "config": {"delayMs": delay_ms}}


def _signal():
    config = {"kind": "external-event", "data": {"eventType": "paid"}}
    return {"id": "paid", "typeId": "core.interrupt", "config": config}


def _decline():
    return {"id": "decline", "typeId": "chaos.decline", "settings": {"retry": {"maxAttempts": 10}}}


DEFINITIONS = [
    in_order("shipment", _act("pack"), _act("send")),
    in_order("lost-shipment", _act("pack"), _decline()),
    in_order("parcel", _act_on_item("pack", "{{ inputs.item }}", "${inputs.item}")),
    in_order("chain", _act("reserve"), _act("charge", "chaos.flaky"), _act("ship")),
    in_order("saga", _act("reserve"), _act("charge"), _decline()),
    in_order("parent", _act("charge"), _child("shipment")),
    in_order("failing-child", _act("charge"), _child("lost-shipment")),
    in_order("failing-parent", _act("charge"), _child("shipment"), _decline()),
    in_order("map", _map("book"), _act("charge")),
    in_order("failing-map", _map("book"), _decline()),
    in_order("failing-parcels", _children("parcel"), _decline()),
    in_order("queued", _act("charge"), concurrency={"limit": 3}),
    in_order("approved", {"id": "gate", "typeId": "core.approvalGate"}, _act("charge")),
    in_order("short-timer", _act("reserve"), _delay(200), _act("charge")),
    in_order("long-timer", _act("reserve"), _delay(6500), _act("charge")),  # it is evicted meanwhile
    in_order("signalled", _act("reserve"), _signal(), _act("ship")),
    in_order("cancelled", _act("reserve"), _act("charge"), _delay(3_600_000)),
]

KINDS = [
    Kind("chain", "completed", ("reserve", "charge", "ship")),
    Kind("saga", "failed", ("reserve", "charge", "undo-charge", "undo-reserve")),
    Kind("parent", "completed", ("charge", "pack", "send"), children=1),
    Kind("failing-child", "failed", ("charge", "pack", "undo-pack", "undo-charge"), children=1),
    Kind(
        "failing-parent",
        "failed",
        ("charge", "pack", "send", "undo-send", "undo-pack", "undo-charge"),
        children=1,
    ),
    Kind("map", "completed", (_each("book"), "charge")),
    Kind("failing-map", "failed", (_each("book"), _each("undo-book"))),
    Kind("failing-parcels", "failed", (_each("pack"), _each("undo-pack")), children=_ITEMS),
    Kind("queued", "completed", ("charge",)),
    Kind("approved", "completed", ("charge",)),
    Kind("short-timer", "completed", ("reserve", "charge")),
    Kind("long-timer", "completed", ("reserve", "charge")),
    Kind("signalled", "completed", ("reserve", "ship")),
    Kind("cancelled", "cancelled", ()),  # at a random moment, so its effects vary
]


def kind_of(order):
    return KINDS[order % len(KINDS)]
