"""OpenWOP's public cases, read in place and run over gRPC. Run it by name, with FIXTURES set."""

import pytest

from flowkeel.model.values import decode
from tests.conformance.openwop_host import refusal_of, serving_fixtures
from tests.conformance.openwop_nodes import PREFIX, REFUSED, fixture_names, fixture_path, performed

ACCEPT, REJECT = {"action": "accept"}, {"action": "reject"}
REFINE = {"action": "refine", "refineFeedback": {"scope": "whole"}}
EXPECTED = set()


def covers(*names):
    EXPECTED.update(names)
    return lambda test: test


@pytest.fixture
async def host():
    async with serving_fixtures() as opened:
        yield opened


def test_every_fixture_has_an_expectation():
    assert set(fixture_names()) == EXPECTED


@covers("noop")
async def test_noop(host):
    run = await host.run("noop")
    assert run.types() == ["run.started", "node.started", "node.completed", "run.completed"]
    assert isinstance(run.payload("run.completed")["outputs"], dict)


@covers("identity")
async def test_identity(host):
    payload = {"z": [1, None, {"é": "{{ inputs }}"}], "a": 2**70, "type": ""}
    run = await host.run("identity", {"payload": payload})
    assert (run.status, run.snapshot.variables) == ("completed", {"payload": payload})


@covers("multi-node")
async def test_multi_node(host):
    run = await host.run("multi-node")
    assert (run.status, run.nodes_with("node.completed")) == ("completed", ["a", "b", "c"])


@covers("delay")
async def test_delay(host):
    longest = await (await host.start("delay", {"delayMs": 30_000})).reaches("node.started")
    assert longest.status == "running"
    assert (await host.run("delay", {"delayMs": 0})).status == "completed"
    by_default = await host.run("delay")
    assert by_default.payload("run.completed")["durationMs"] >= 1000


@covers("failure")
async def test_failure(host):
    run = await host.run("failure")
    assert run.types("node.failed", "run.failed") == ["node.failed", "run.failed"]
    assert run.result.error.code and run.result.error.message


@covers("idempotent")
async def test_idempotent(host):
    def create(nonce):
        return host.client.start(PREFIX + "idempotent", {"nonce": nonce}, idempotency_key="one-key")

    first, second = await create("a"), await create("a")
    assert (first.already_existed, second.already_existed, second.run_id) == (False, True, first.run_id)
    assert await refusal_of(create("b")) == "idempotency_key_mismatch"
    assert len((await host.client.list_runs()).items) == 1


@covers("cancellable")
async def test_cancellable(host):
    run = await host.start("cancellable")
    await host.client.cancel(run.run_id)
    assert (await run.ended()).types()[-1] == "run.cancelled"
    assert await refusal_of(host.client.cancel(run.run_id)) == "run_terminal"


@pytest.mark.parametrize(
    ("name", "cap", "limit", "kind", "code"),
    [
        ("cap-breach", "recursionLimit", 3, "node-executions", "recursion_limit_exceeded"),
        ("run-duration-breach", "runTimeoutMs", 1000, "run-duration", "run_timeout"),
    ],
)
@covers("cap-breach", "run-duration-breach")
async def test_a_breached_cap(host, name, cap, limit, kind, code):
    run = await host.run(name, caps={cap: limit})
    breach = run.payload("cap.breached")
    assert (breach["kind"], breach["limit"]) == (kind, limit) and breach["observed"] > limit
    assert (run.types("cap.", "run.failed"), run.failure[0]) == (["cap.breached", "run.failed"], code)


async def test_cap_breach_with_no_limit(host):
    run = await host.run("cap-breach")
    assert (run.status, len(run.nodes_with("node.completed"))) == ("completed", 6)


@covers("configurable-schema")
async def test_configurable_schema(host):
    written = decode(fixture_path("configurable-schema").read_bytes())
    shown = (await host.client.get_workflow(written["id"])).definition
    assert shown["configurableSchema"] == written["configurableSchema"]
    assert (
        await refusal_of(host.start("configurable-schema", caps={"recursionLimit": 5})) == "validation_error"
    )


@covers("approval")
async def test_approval(host):
    accepted, rejected = await host.suspended("approval"), await host.suspended("approval")
    assert accepted.status == "waiting-approval"
    for other in (REFINE, {"action": "maybe"}):
        assert await refusal_of(accepted.answer("gate", other)) == "validation_error"
    assert (await accepted.answer("gate", ACCEPT)).status == "completed"
    assert (await rejected.answer("gate", REJECT)).failure == ("approval_rejected", "gate")
    assert await refusal_of(accepted.answer("gate", ACCEPT)) == "interrupt_already_resolved"


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("approval-refine", REFINE),
        ("approval-edit-accept", {"action": "edit-accept", "editedArtifactData": {"title": "better"}}),
    ],
)
@covers("approval-refine", "approval-edit-accept")
async def test_an_answer_is_recorded(host, name, answer):
    run = await (await host.suspended(name)).answer("gate", answer)
    assert run.payload("interrupt.resolved").items() >= answer.items()
    assert run.status == "completed"


@covers("approval-timeout")
async def test_approval_timeout(host):
    run = await host.run("approval-timeout")
    timed_out = {"action": "timeout", "decision": "rejected", "reason": "timeout"}
    assert run.payload("interrupt.resolved").items() >= timed_out.items()
    assert run.failure == ("approval_rejected", "gate")


@pytest.mark.parametrize(("vote", "needed"), [(ACCEPT, 3), (REJECT, 2)])
@covers("interrupt-quorum")
async def test_interrupt_quorum(host, vote, needed):
    run = await host.suspended("interrupt-quorum")
    for number in range(needed):
        assert (run.status, run.payloads("interrupt.resolved")) == ("waiting-approval", [])
        await run.answer("gate", vote, await host.client_of(f"approver-{number}", "approve"))
    assert run.payload("interrupt.resolved")["action"] == vote["action"]
    assert run.status == "completed" if vote is ACCEPT else run.failure == ("approval_rejected", "gate")


@covers("interrupt-auth-required")
async def test_interrupt_auth_required(host):
    run = await host.suspended("interrupt-auth-required")
    runner, approver = await host.client_of("runner", "read", "run"), await host.client_of("ops", "approve")
    assert await refusal_of(run.answer("gate", ACCEPT, runner)) == "forbidden"
    assert (await run.answer("gate", ACCEPT, approver)).status == "completed"


@covers("clarification")
async def test_clarification(host):
    run = await host.suspended("clarification")
    assert run.status == "waiting-input"
    assert (await run.answer("ask", {"answers": {"q1": "blue"}})).status == "completed"


@covers("interrupt-external-event")
async def test_interrupt_external_event(host):
    run = await host.suspended("interrupt-external-event")
    event = {"orderId": "fixture-order-1", "status": "completed"}
    assert await refusal_of(run.answer("wait-for-external", event | {"orderId": "2"})) == "validation_error"
    assert (await run.refreshed()).status == "waiting-external"
    assert (await run.answer("wait-for-external", event)).status == "completed"


@covers("interrupt-parent-child-cancel", "interrupt-parent-child-cancel-child")
async def test_interrupt_parent_child_cancel(host):
    parent = await host.start("interrupt-parent-child-cancel")
    child = await (await parent.child()).reaches("node.suspended")
    await host.client.cancel(parent.run_id)
    assert ((await parent.ended()).status, (await child.ended()).status) == ("cancelled", "cancelled")
    assert child.payload("run.cancelled")["reason"] == "parent-cancelled"
    assert await refusal_of(child.answer("child-gate", ACCEPT)) == "interrupt_already_resolved"


@covers("subworkflow-parent", "subworkflow-child")
async def test_subworkflow(host):
    parent = await host.run("subworkflow-parent")
    child = await (await parent.child()).ended()
    [call] = [node for node in parent.snapshot.nodes if node.node_id == "subwf-call"]
    assert (parent.status, child.status) == ("completed", "completed")
    assert (call.outputs["childRunId"], call.outputs["childStatus"]) == (child.run_id, "completed")
    assert parent.snapshot.variables == {"childOutcome": "child-completed"}


@pytest.mark.parametrize(("suffix", "variables"), [("", {"receivedPrdId": "prd-1"}), ("-no-default", {})])
@covers(*(f"subworkflow-input-mapping{suffix}" for suffix in ("", "-child", "-no-default")))
async def test_subworkflow_input_mapping(host, suffix, variables):
    parent = await host.run(f"subworkflow-input-mapping{suffix}")
    child = await (await parent.child()).ended()
    assert (parent.status, child.snapshot.variables) == ("completed", variables)


@covers("subworkflow-mid-run-mutation", "subworkflow-mid-run-mutation-child")
async def test_subworkflow_mid_run_mutation(host):
    """No call changes a run's variables, so a variant of the parent does it in a parallel branch."""
    variant = decode(fixture_path("subworkflow-mid-run-mutation").read_bytes()) | {"id": PREFIX + "variant"}
    variant["nodes"] += [
        {"id": "go", "typeId": "core.approvalGate", "next": "change"},
        {"id": "change", "typeId": "core.setVariable", "inputs": {"currentPrdId": "changed-id"}},
    ]
    await host.client.register(variant)
    for name, held_by_parent in (("subworkflow-mid-run-mutation", "seeded-id"), ("variant", "changed-id")):
        parent = await host.start(name)
        child = await (await parent.child()).reaches("node.suspended")
        if name == "variant":
            await parent.answer("go", ACCEPT)
        assert (await child.answer("child-gate", ACCEPT)).snapshot.variables == {"receivedPrdId": "seeded-id"}
        assert (await parent.ended()).status == "completed"
        assert parent.snapshot.variables == {"currentPrdId": held_by_parent}


@pytest.mark.parametrize(
    ("name", "status"),
    [("dispatch-deterministic-fail-child", "failed"), ("dispatch-cancellable-child", "cancelled")],
)
@covers("dispatch-deterministic-fail-child", "dispatch-cancellable-child")
async def test_a_child_that_does_not_complete_hands_nothing_back(host, name, status):
    config = {
        "workflowId": PREFIX + name,
        "onChildFailure": "absorb",
        "outputMapping": {"got": "childOutcome"},
    }
    call = {"id": "call", "typeId": "core.subWorkflow", "config": config}
    await host.client.register({"id": PREFIX + "caller", "nodes": [call]})
    parent = await host.start("caller")
    child = await parent.child()
    if status == "cancelled":
        await host.client.cancel(child.run_id)
    assert (await child.ended()).status == status
    assert (await parent.ended()).result.outputs["call"]["childStatus"] == status
    assert parent.snapshot.variables == {}


@covers("error-route-only")
async def test_error_route_only(host):
    source = await host.run("error-route-only")
    for run in (source, await source.replayed()):
        assert run.payload("run.completed")["skippedTerminals"] == ["on-fail"]


@covers("all-terminals-skipped")
async def test_all_terminals_skipped(host):
    declined, acted = [
        await host.run("all-terminals-skipped", {"payload": {"ok": ok}}) for ok in (False, True)
    ]
    assert declined.payload("run.completed")["skippedTerminals"] == ["act"]
    assert acted.nodes_with("node.completed") == ["check", "act"]
    assert "skippedTerminals" not in acted.payload("run.completed")


@covers("compensate-unwind")
async def test_compensate_unwind(host):
    performed.clear()
    run = await host.run("compensate-unwind")
    plan, ledger = await host.client.get_compensation(run.run_id), await host.client.get_effects(run.run_id)
    forward, backward = ["e1", "e2", "e3"], ["e3", "e2", "e1"]
    assert run.failure[1] == "fail"
    assert run.types("compensation.")[:2] == ["compensation.requested", "compensation.started"]
    assert (run.types("compensation.")[-1], plan.status) == ("compensation.completed", "completed")
    assert sorted(entry.node_id for entry in plan.entries) == forward
    assert [attempt.node_id for attempt in plan.attempts] == backward
    assert [(row.node_id, row.forward_effect_id) for row in ledger] == [
        *((node_id, None) for node_id in forward),
        *((row.node_id, row.effect_id) for row in reversed(ledger[:3])),
    ]
    assert len({row.effect_id for row in ledger}) == 6

    fork = await run.replayed()
    assert (fork.failure, await host.client.get_effects(fork.run_id)) == (run.failure, [])
    assert performed == [
        (run.run_id, row.node_id, "inverse" if row.forward_effect_id else "forward", row.effect_id)
        for row in ledger
    ]


@covers("replay-side-effect")
async def test_replay_side_effect(host):
    performed.clear()
    run = await (await host.start("replay-side-effect")).reaches("node.started")
    await host.client.cancel(run.run_id)
    fork = await (await run.ended()).replayed()
    assert (run.status, fork.failure, performed) == ("cancelled", ("replay_source_missing", "effect"), [])


@covers(REFUSED)
async def test_a_back_edge_that_is_no_declared_loop(host):
    assert [issue.kind for issue in await host.client.validate(fixture_path(REFUSED))] == ["cycle"]
    assert await refusal_of(host.client.register(fixture_path(REFUSED))) == "validation_error"


@covers("loopback-refine")
async def test_loopback_refine(host):
    run = await host.suspended("loopback-refine")
    for _ in range(2):
        await run.answer("gate", REFINE)
    offered = [asked["data"]["actions"] for asked in run.payloads("interrupt.requested")]
    assert ["refine" in actions for actions in offered] == [True, True, False]
    assert await refusal_of(run.answer("gate", REFINE)) == "validation_error"
    assert (await run.answer("gate", ACCEPT)).status == "completed"
    assert run.nodes_with("node.completed") == ["draft", "gate"] * 3 + ["apply"]


@covers("loopback-refine-fail")
async def test_loopback_refine_fail(host):
    run = await host.suspended("loopback-refine-fail")
    assert (await run.answer("gate", REFINE)).types("workflow.", "cap.") == []
    await run.answer("gate", REFINE)
    ending = ["workflow.loopback-limit", "cap.breached", "run.failed"]
    assert (run.types(*ending), run.payload("cap.breached")["kind"]) == (ending, "loopback-iterations")
    assert run.failure == ("loop_limit_exceeded", "gate")
