"""Attempts, redeliveries, chunks and sensitive values."""

import pytest

from flowkeel.engine.commands import TaskSucceeded
from flowkeel.engine.effects import RunTask
from flowkeel.model import ids
from flowkeel.model.limits import Limits
from flowkeel.model.masking import MASK
from flowkeel.model.node_types import NodeType
from flowkeel.model.values import decode
from tests.support.core import RUN_ID, UNDO, core, flow, parameter, retry, start, work


def test_retries_back_off_under_one_effect_id():
    run = start(flow(work("a", settings=retry(3, 200))))
    for delay in (200, 400):
        run.fail("a")
        run.wait(delay - 1)
        assert run.running == []
        assert run.node("a").error.code == "boom"
        run.wait(1)
    run.fail("a")

    tasks = run.effects_of(RunTask)
    assert [(task.attempt, task.effect_id) for task in tasks] == [
        (n, ids.effect_id(RUN_ID, "a", 0, None)) for n in (1, 2, 3)
    ]
    assert [each["attempt"] for each in run.payloads("node.started")] == [0, 1, 2]
    assert [(each["attempt"], each["delayMs"]) for each in run.payloads("node.retried")] == [
        (1, 200),
        (2, 400),
    ]
    assert [each["attempts"] for each in run.payloads("node.failed")] == [3]
    assert run.node("a").reason == "it broke (after 3 attempts)"


def test_a_failure_that_is_not_retryable_is_final():
    run = start(flow(work("a"), settings={"maxRetries": 5}))
    run.fail("a", retryable=False, details_json='{"limit":5}')

    assert run.error == {"code": "boom", "message": "it broke", "details": {"limit": 5}, "retryable": False}


@pytest.mark.parametrize(
    ("deadline", "attempts", "clock"), [(0, 3, "timeoutMs of 10000"), (15_000, 2, "deadline of 15000")]
)
def test_fault_retry_and_timeout_clocks_interfere(deadline, attempts, clock):
    run = start(flow(work("a", settings=retry(3, timeoutMs=10_000)), settings={"timeout": deadline}))
    while run.tasks:
        run.wait(run.task("a").timeout_ms)
        run.interrupt("a", "timeout")
        run.wait(2000)

    assert [task.timeout_ms for task in run.effects_of(RunTask)] == [10_000] * attempts
    assert clock in run.error["message"]


def test_fault_a_timed_out_workers_late_result():
    run = start(flow(work("a", settings=retry(2, 0))))
    first = run.task("a")
    run.interrupt("a", "timeout")
    second = run.task("a")

    assert run.send(TaskSucceeded(first.token, '"late"')).records == []
    run.succeed("a", "on time")
    assert run.send(TaskSucceeded(second.token, '"again"')).records == []
    assert (run.outputs, first.effect_id) == ({"a": "on time"}, second.effect_id)


def test_a_lost_task_is_redelivered_three_times_and_an_orphan_does_not_count():
    run = start(flow(work("a")))
    for cause in ("lost", "orphaned", "lost", "lost", "orphaned"):
        run.interrupt("a", cause)
    assert (run.task("a").attempt, len({task.token for task in run.effects_of(RunTask)})) == (1, 6)

    run.interrupt("a", "lost")
    assert run.error["code"] == "flowkeel.worker_lost"


@pytest.mark.parametrize(
    ("first_attempt", "rollup"),
    [
        (["timeout"], "manual"),
        (["orphaned", "declared"], "manual"),
        (["shelved", "orphaned", "declared"], "none"),
        (["declared"], "none"),
        (["raised"], "manual"),
    ],
)
def test_fault_undo_is_armed_only_after_success(first_attempt, rollup):
    run = start(flow(work("charge", compensation=UNDO, settings=retry(2, 0))))
    for how in [*first_attempt, "declared"]:
        run.fail("charge", declared=how == "declared") if how in ("declared", "raised") else run.interrupt(
            "charge", how
        )

    assert (run.status, run.summary.compensation_status) == ("failed", rollup)


def test_an_open_breaker_takes_the_error_route_and_not_the_success_edge():
    run = start(
        flow(
            work("tool", next="normal", onError="recover", settings=retry(3)), work("normal"), work("recover")
        )
    )
    run.interrupt("tool", "circuit_open")

    assert (run.running, run.ledger()[0]) == (["recover"], ("tool", "released"))


def streaming():
    return start(flow(work("talk", onError="recover", settings=retry(2, 0)), work("recover")))


def test_chunks_are_events_and_a_repeat_is_dropped():
    run = streaming()
    for index, chunk in [(0, "a"), (0, "a"), (1, {"b": 1})]:
        run.stream("talk", index, chunk)

    assert run.payloads("flowkeel.chunk") == [
        {"nodeId": "talk", "index": 0, "chunk": "a"},
        {"nodeId": "talk", "index": 1, "chunk": {"b": 1}},
    ]


@pytest.mark.parametrize("ending", ["fails", "lost", "orphaned", "timeout"])
def test_after_its_first_chunk_a_node_is_neither_retried_redelivered_nor_routed(ending):
    run = streaming()
    run.stream("talk", 0, "a")
    run.fail("talk") if ending == "fails" else run.interrupt("talk", ending)

    assert (run.status, len(run.effects_of(RunTask))) == ("failed", 1)


def test_before_its_first_chunk_a_node_is_retried_and_routed():
    run = streaming()
    run.fail("talk")
    run.fail("talk")

    assert run.running == ["recover"]


def test_fault_oversize_data_is_retried_as_transient():
    definition = flow(work("a", settings=retry(5), compensation=UNDO))
    fits, over = (start(definition, limits=Limits(value_bytes=1000)) for _ in range(2))
    fits.succeed("a", "x" * 998)
    over.succeed("a", "x" * 999)

    assert fits.status == "completed"
    assert over.error["message"] == "the node's outputs: the limit value_bytes is 1000, found 1001"
    assert (len(over.effects_of(RunTask)), over.summary.compensation_status) == (1, "manual")


LOGIN = NodeType("test.login", parameters={"key": parameter(sensitive=True), "user": parameter()})


def login(node_id, key, **fields):
    return {"id": node_id, "typeId": "test.login", "inputs": {"key": key, "user": "ops-1"}, **fields}


def test_a_sensitive_value_reaches_its_workers_and_shows_nowhere():
    run = start(
        flow(
            core("in", "input"),
            login(
                "first",
                "{{ inputs.key }}",
                outputSensitivity={"token": True},
                next="keep",
                settings=retry(2, 0),
            ),
            core("keep", "setVariable", inputs={"session": "{{ run.outputs.first.token }}"}, next="second"),
            login("second", "{{ vars.session }}"),
            work("third", inputs={"said": "{{ run.outputs.first.said }}"}),
            variables=[{"name": "key", "sensitive": True}, {"name": "session", "sensitive": True}],
        ),
        inputs={"key": "hunter2"},
        types=[LOGIN],
    )
    assert run.given("first")["key"] == "hunter2"
    run.fail("first", code="hunter2", message="bad key hunter2", details_json='{"sent":["hunter2"]}')
    run.succeed("first", {"token": "swordfish", "said": "hunter2 gave swordfish", "hunter2": 1})
    assert run.given("second")["key"] == "swordfish"
    assert run.given("third") == {"said": "hunter2 gave swordfish"}
    assert decode(run.node("third").inputs_json) == {"said": f"{MASK} gave {MASK}"}
    run.succeed("third")
    run.stream("second", 0, {"text": "using swordfish"})
    run.fail("second", message="swordfish expired")

    for each in (run, run.fork("replay")):
        shown = each.all_that_is_shown()
        assert "ops-1" in shown
        assert "hunter2" not in shown
        assert "swordfish" not in shown


def test_a_terminals_sensitive_port_is_masked_in_the_runs_outputs():
    run = start(flow(work("a", outputSensitivity={"token": True})))
    run.succeed("a", {"token": "swordfish", "n": 1})

    assert run.outputs == {"a": {"token": MASK, "n": 1}}
