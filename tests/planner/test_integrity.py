import pytest

from flowkeel.model.integrity import check_bundle
from flowkeel.model.plan import decode_bundle, encode_bundle
from flowkeel.model.values import decode, encode
from tests.planner.definitions import RICH, bundle


def named(plan, node_id):
    return next(each for each in plan["nodes"] if each["id"] == node_id)


def joining(plan, source, target):
    return next(each for each in plan["edges"] if (each["source"], each["target"]) == (source, target))


def add_edge(source, target, **fields):
    return lambda plan: plan["edges"].append({"source": source, "target": target, **fields})


DAMAGE = {
    "repeated node": (lambda plan: plan["nodes"].append(plan["nodes"][0]), "duplicate_id"),
    "lost node": (lambda plan: plan["nodes"].pop(), "unknown_edge_target"),
    "edge to nothing": (add_edge("start", "nowhere"), "unknown_edge_target"),
    "repeated edge": (add_edge("start", "fan"), "duplicate_edge"),
    "edge back": (add_edge("review", "start"), "cycle"),
    "edge out of an output": (add_edge("done", "again"), "unread_edge"),
    "second rule": (add_edge("start", "join", rule="any_success"), "mixed_trigger_rules"),
    "order swapped": (lambda plan: plan["order"].reverse(), "invalid_field"),
    "order cut short": (lambda plan: plan["order"].pop(), "invalid_field"),
    "lost terminal": (lambda plan: plan["terminals"].pop(), "invalid_field"),
    "lost read": (lambda plan: named(plan, "poll").pop("reads"), "dangling_ref"),
    "read of nothing": (lambda plan: named(plan, "poll")["reads"][0].update(node="x"), "dangling_ref"),
    "another type": (lambda plan: named(plan, "charge").update(typeId="shop.other"), "dangling_ref"),
    "another action": (
        lambda plan: named(plan, "charge").update(action={"type": "builtin"}),
        "invalid_field",
    ),
    "another child": (lambda plan: named(plan, "again")["action"].update(workflowId="x"), "dangling_ref"),
    "another undo": (lambda plan: named(plan, "charge")["compensation"].update(typeId="a.b"), "dangling_ref"),
    "undo of the irreversible": (
        lambda plan: named(plan, "charge").update(irreversible=True),
        "invalid_compensation",
    ),
    "lost merge branch": (lambda plan: named(plan, "join")["action"]["branches"].pop(), "invalid_field"),
    "branch out of range": (
        lambda plan: joining(plan, "route", "review").update(branches=[9]),
        "invalid_handle",
    ),
    "branch left unnamed": (lambda plan: joining(plan, "route", "review").pop("branches"), "invalid_handle"),
    "loop body": (lambda plan: joining(plan, "route", "poll")["loopback"]["body"].pop(), "invalid_field"),
    "loop left unbounded": (lambda plan: joining(plan, "route", "poll").pop("loopback"), "cycle"),
    "no room to run": (lambda plan: plan.update(maxParallel=0), "invalid_field"),
    "another workflow": (lambda plan: plan.update(workflowId="other"), "invalid_field"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_plan_is_refused(case):
    damage, kind = DAMAGE[case]
    stored = decode(encode_bundle(bundle(RICH)))
    damage(stored["plans"]["order"])
    assert {issue.kind for issue in check_bundle(decode_bundle(encode(stored)))} == {kind}
