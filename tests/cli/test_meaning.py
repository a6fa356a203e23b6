"""What a definition means, through the command line and over gRPC. See also tests/meaning."""

import json
from pathlib import Path

import pytest

from flowkeel.model.masking import MASK
from flowkeel.sdk import FlowkeelError
from tests.cli.support import step, write

NODES = """
from flowkeel.sdk import NodeError, Sensitive, TaskContext, node

@node("m.charge")
def charge(card: Sensitive[dict]) -> dict:
    return {"id": "pay_884120937", "note": f"card {card['number']}"}

@node("m.refund")
def refund(id: str, note: str) -> None:
    open("refunded", "w").write(f"{id}: {note}")

@node("m.ship")
def ship(task: TaskContext) -> None:
    raise NodeError("busy" if task.attempt == 1 else "undeliverable", retryable=task.attempt == 1)
"""
CARD = {"number": "4000000000000002", "month": 12}


def order(route):
    Path("shop.py").write_text(NODES)
    mapping = {name: f"${{nodes.charge.output.{name}}}" for name in ("id", "note")}
    undo = {"nodeTypeId": "m.refund", "inputMapping": mapping}
    charge = step("charge", "m.charge", inputs={"card": "{{ inputs.card }}"}, compensation=undo, next="ship")
    nodes = charge, step("ship", "m.ship", onError=route), step("alert")
    return write("order", *nodes, variables=[{"name": "card", "sensitive": True}])


def test_an_alert_must_say_how_it_ends_and_the_refund_gets_real_values(cli):
    refused = cli("validate", order("alert"), "--nodes", "shop.py")
    assert (refused.status, '"onError": "alert"' in refused.err, "then: fail" in refused.err) == (
        2,
        True,
        True,
    )

    definition = order({"run": "alert", "then": "fail"})
    outcome = cli("run", definition, "--nodes", "shop.py", "--json", "--input", json.dumps({"card": CARD}))
    events = [json.loads(line)["data"] for line in outcome.out.splitlines()]
    assert [each["nodeId"] for each in events if each["type"] == "node.retried"] == ["ship"]
    assert [each["nodeId"] for each in events if each["type"] == "node.completed"] == ["charge", "alert"]
    assert Path("refunded").read_text() == "pay_884120937: card 4000000000000002"
    assert (outcome.status, f"card {MASK}" in outcome.out, CARD["number"] in outcome.out) == (1, True, False)


GUARDED = {"sourceNodeId": "check", "targetNodeId": "act", "condition": {"type": "truthy", "left": "ok"}}
GRAPHS = {
    "guard": ([step("check", "core.identity", inputs={"ok": False}), step("prepare", next="act")], [GUARDED]),
    "failure": (
        [
            step("charge", "core.fail", next="receipt", onError="alert"),
            step("alert"),
            step("receipt", next="act"),
            step("pack", next="act"),
        ],
        [],
    ),
}


@pytest.mark.parametrize("case", GRAPHS)
def test_a_join_is_not_passed(remote, client, case):
    nodes, edges = GRAPHS[case]
    assert remote("register", write(f"blocked-{case}", *nodes, step("act"), edges=edges)).status == 0
    run_id = client.run(f"blocked-{case}").run_id
    why = {"guard": "the condition on its edge from check did not hold", "failure": "charge failed"}[case]
    assert f"act skipped {why}" in " ".join(remote("runs", "show", run_id).out.split())


def test_a_field_with_no_effect_is_refused_at_its_line(remote, client):
    definition = write("idle", step("a", "core.fail", config={"message": "{{ inputs.why }}"}), isActive=False)
    with pytest.raises(FlowkeelError) as refusal:
        client.register(definition)
    assert [(issue.path, issue.line) for issue in refusal.value.issues] == [
        ("nodes[0].config.message", 8),
        ("isActive", 12),
    ]
    assert remote("register", definition).status == 2
