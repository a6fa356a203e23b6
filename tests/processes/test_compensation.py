"""The conformance scenarios of OpenWOP's compensation profile. Crash recovery is in test_crashes.py."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowkeel.sdk import FlowkeelError
from tests.processes.sagas import all_events, in_order, order, step, until

CONTENT_FREE_KEYS = {"compensationId", "nodeId", "effectId", "attempt", "orderingModel", "reason"}
HOLDING = {"triggers": ["node-failure"], "exhaustedDisposition": "manual-intervention"}


def refusal_of(call, *arguments, **options):
    with pytest.raises(FlowkeelError) as refused:
        call(*arguments, **options)
    return refused.value


def failed_order(client, downstream, definition):
    client.register(definition)
    downstream.script("ship", "declined")
    return client.run("order")


def stuck_refund(client, downstream):
    downstream.script("refund", "busy", "busy", "busy")
    result = failed_order(client, downstream, order(compensation=HOLDING))
    assert result.compensation_status == "manual"
    return result.run_id


def settled(client, run_id, status):
    return until(client, run_id, lambda run: run.compensation_status == status)


def test_shape(client):
    capability = client.get_capabilities().capabilities["compensation"]
    assert capability["orderingModels"] == ["reverse-completion", "dependency-graph"]
    assert (capability["profileVersion"], capability["manualIntervention"]) == ("1", True)

    faults = {
        "dangling_ref": step("charge", "refund", compensation={"nodeTypeId": "bank.unknown"}),
        "unknown_field": step("charge", "refund", compensation={"colour": "red"}),
        "invalid_compensation": step("charge", "refund", irreversibleEffect=True),
    }
    for kind, charge in faults.items():
        assert kind in [issue.kind for issue in refusal_of(client.register, order(charge=charge)).issues]
    client.register(order())
    assert client.run("order").compensation_status == "none"


def test_reverse_unwind(client, downstream):
    client.register(order())
    downstream.script("ship", "declined")
    hold = downstream.hold("refund")
    run_id = client.start("order").run_id
    hold.wait()
    planned = client.get_compensation(run_id)
    hold.release.set()
    result = client.result(run_id)

    assert [entry.node_id for entry in planned.entries] == ["charge", "reserve"]
    assert (result.status, result.failed_node_id, result.compensation_status) == (
        "failed",
        "ship",
        "completed",
    )
    assert downstream.actions() == ["reserve", "charge", "refund", "release"]
    assert downstream.asked("refund")[0].forward_effect_id == downstream.asked("charge")[0].effect_id
    events = [event for event in all_events(client, run_id) if event.type.startswith("compensation.")]
    assert [(event.type, event.payload.get("nodeId")) for event in events] == [
        ("compensation.requested", None),
        ("compensation.started", "charge"),
        ("compensation.started", "reserve"),
        ("compensation.completed", None),
    ]
    assert all(event.payload.keys() <= CONTENT_FREE_KEYS for event in events)


def test_retry_stable_identity(client, downstream):
    downstream.script("refund", "lost", "busy")

    result = failed_order(client, downstream, order())

    assert result.compensation_status == "completed"
    assert len(downstream.asked("refund")) == 3
    assert len({request.effect_id for request in downstream.asked("refund")}) == 1
    assert downstream.actions() == ["reserve", "charge", "refund", "release"]


def test_partial(client, downstream):
    downstream.script("refund", "busy", "busy", "busy")

    result = failed_order(client, downstream, order())

    assert result.compensation_status == "partial"
    assert downstream.actions() == ["reserve", "charge", "release"]
    assert result.run_id in [run.run_id for run in client.list_owed().items]
    assert "run.dead-lettered" in [event.type for event in all_events(client, result.run_id)]


def test_manual_then_retry(client, downstream):
    run_id = stuck_refund(client, downstream)
    assert downstream.actions() == ["reserve", "charge"]

    client.retry_compensation(run_id)

    settled(client, run_id, "completed")
    assert downstream.actions() == ["reserve", "charge", "refund", "release"]
    assert len({request.effect_id for request in downstream.asked("refund")}) == 1
    assert run_id not in [run.run_id for run in client.list_owed().items]


def test_manual_then_substitute(client, downstream):
    run_id = stuck_refund(client, downstream)

    assert client.substitute_compensation(run_id, type_id="bank.act_by_hand").plan_version == 2

    settled(client, run_id, "completed")
    assert downstream.actions() == ["reserve", "charge", "refund-by-hand", "release"]


def test_manual_then_skip_keeps_its_justification_out_of_events(client, downstream):
    run_id = stuck_refund(client, downstream)
    assert refusal_of(client.skip_compensation, run_id).code == "validation_error"

    client.skip_compensation(run_id, justification="refunded at the counter")

    settled(client, run_id, "partial")
    assert downstream.actions() == ["reserve", "charge", "release"]
    audit = [(entry.allowed, entry.justification) for entry in client.list_audit(run_id)]
    assert audit == [(False, None), (True, "refunded at the counter")]
    assert "counter" not in json.dumps([event.payload for event in all_events(client, run_id)])


def test_two_operators_at_once_give_one_effect(client, client_with, downstream):
    run_id = stuck_refund(client, downstream)
    hold = downstream.hold("refund")

    def retry(operator):
        try:
            return operator.retry_compensation(run_id, 0)
        except FlowkeelError:
            return None

    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(retry, [client_with("operate"), client_with("operate")]))
    hold.release.set()

    settled(client, run_id, "completed")
    assert outcomes.count(None) == 1
    assert len(downstream.asked("refund")) == 3 + 1
    assert sorted(entry.allowed for entry in client.list_audit(run_id)) == [False, True]


def test_approval_authority(client, client_with, downstream):
    client.register(order(charge=step("charge", "refund", compensation={"requiresApproval": True})))
    downstream.script("ship", "declined")
    run_id = client.start("order").run_id
    [approval] = until(client, run_id, lambda run: run.status == "waiting-approval").interrupts
    accept = (run_id, {"action": "accept"})

    unentitled = client_with("read", "run", "operate", principal="ops-1")
    assert refusal_of(unentitled.resolve, *accept, interrupt_id=approval.interrupt_id).code == "forbidden"
    outsider = client_with("approve", tenant="elsewhere")
    assert (
        refusal_of(outsider.resolve, *accept, interrupt_id=approval.interrupt_id).code == "id_tenant_mismatch"
    )
    assert downstream.actions() == ["reserve", "charge"]
    client_with("approve", principal="approver-1").resolve(*accept, interrupt_id=approval.interrupt_id)

    assert client.result(run_id).compensation_status == "completed"
    assert downstream.actions() == ["reserve", "charge", "refund", "release"]
    audit = [(entry.principal, entry.allowed) for entry in client.list_audit(run_id)]
    assert audit == [("ops-1", False), ("approver-1", True)]


def test_replay_does_not_refire(client, downstream):
    source = failed_order(client, downstream, order())
    requests = list(downstream.requests)

    replay = client.result(client.fork(source.run_id, "replay").run_id)

    assert (replay.status, replay.error, replay.compensation_status) == ("failed", source.error, "completed")
    assert downstream.requests == requests
    types = [[event.type for event in all_events(client, run.run_id)] for run in (source, replay)]
    assert types[0] == [*types[1], "run.dead-lettered"]  # a replay is nobody's to resume


def test_tenant_isolation(client, client_with, downstream):
    run_id = stuck_refund(client, downstream)
    outsider = client_with("read", "operate", tenant="elsewhere")

    for call in (outsider.get_compensation, outsider.retry_compensation, outsider.list_audit):
        assert refusal_of(call, run_id).code == "id_tenant_mismatch"
    assert (
        refusal_of(outsider.retry_compensation, run_id.replace("default/", "elsewhere/")).code == "not_found"
    )
    assert outsider.list_owed().items == []
    assert (
        refusal_of(client_with("read", principal="reader-1").retry_compensation, run_id).code == "forbidden"
    )
    assert [(entry.principal, entry.allowed) for entry in client.list_audit(run_id)] == [("reader-1", False)]
    assert downstream.actions() == ["reserve", "charge"]


@pytest.mark.parametrize("setting", [{}, {"onUnknownOutcome": "compensate"}])
def test_a_charge_whose_replies_are_all_lost_is_not_called_undone(setting, client, downstream):
    settings = {"retry": {"maxAttempts": 2, "backoffMs": 1}} | setting
    client.register(order(charge=step("charge", "refund", settings=settings)))
    downstream.script("charge", "lost", "lost")

    result = client.run("order")

    if not setting:
        assert result.compensation_status == "manual"
        assert "refund" not in downstream.actions()
        client.retry_compensation(result.run_id)
    settled(client, result.run_id, "completed")
    assert sorted(downstream.actions()) == ["charge", "refund", "release", "reserve"]
    assert downstream.asked("refund")[0].forward_effect_id == downstream.asked("charge")[0].effect_id


def test_a_dead_letter_resumes_without_repeating_an_effect(client, downstream):
    client.register(in_order("notified", step("charge"), step("ship"), step("notify")))
    downstream.script("ship", "declined")
    run_id = client.run("notified").run_id
    assert run_id in [run.run_id for run in client.list_runs(attention=["dead-letter"]).items]

    fork = client.fork(run_id, "resume")

    assert client.result(fork.run_id).status == "completed"
    assert client.fork(run_id, "resume").run_id == fork.run_id
    assert [request.action for request in downstream.requests] == ["charge", "ship", "ship", "notify"]
    assert run_id not in [run.run_id for run in client.list_runs(attention=["dead-letter"]).items]


def test_an_unwind_waits_for_the_compensation_service(cluster, client, downstream):
    client.register(order())
    downstream.script("ship", "declined")
    cluster.compensation.kill()
    run_id = client.start("order").run_id
    cluster.scheduler.wait_for("the compensation service is unreachable")
    assert downstream.actions() == ["reserve", "charge"]

    cluster.compensation.start()

    assert client.result(run_id).compensation_status == "completed"
