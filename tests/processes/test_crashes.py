"""kill -9 of each process, between an effect happening downstream and its being recorded."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowkeel.sdk import FlowkeelError
from tests.processes.sagas import SHIPMENT, SHIPPED_ORDER, assert_one_whole_log, calling, in_order, step

VICTIMS = ["planner", "scheduler", "compensation", "worker"]


def crash_at(action, victim, cluster, client, downstream):
    client.register(SHIPPED_ORDER, SHIPMENT)
    bound_s = client.get_capabilities().recovery_bound_ms / 1000
    hold = downstream.hold(action)
    run_id = client.start("shipped-order").run_id
    hold.wait()
    process = getattr(cluster, victim)
    process.kill()
    hold.release.set()
    process.start()
    restarted_at = time.monotonic()
    result = client.result(run_id)
    assert time.monotonic() - restarted_at < bound_s
    assert_one_whole_log(client, run_id)
    # Only the step in doubt may be asked for twice, and only a worker's death loses its result.
    repeats = len(downstream.requests) - len(set(downstream.requests))
    assert repeats == len(downstream.asked(action)) - 1 == (victim == "worker")
    assert len({request.effect_id for request in downstream.asked(action)}) == 1
    return result


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_run_finishes_after_a_crash_in_the_middle(victim, cluster, client, downstream):
    result = crash_at("charge", victim, cluster, client, downstream)

    assert result.status == "completed"
    assert downstream.actions() == ["reserve", "charge", "pack", "dispatch"]


@pytest.mark.parametrize("victim", VICTIMS)
def test_an_unwind_refunds_once_after_a_crash_in_the_middle(victim, cluster, client, downstream):
    downstream.script("dispatch", "declined")

    result = crash_at("refund", victim, cluster, client, downstream)

    assert (result.status, result.compensation_status) == ("failed", "completed")
    assert downstream.actions() == ["reserve", "charge", "pack", "unpack", "refund", "release"]


def test_a_step_that_died_with_the_scheduler_and_its_worker_keeps_its_effect_id(cluster, client, downstream):
    client.register(SHIPPED_ORDER, SHIPMENT)
    hold = downstream.hold("pack")
    run_id = client.start("shipped-order").run_id
    hold.wait()

    for process in cluster.processes:
        process.kill()
    cluster.start()

    assert client.result(run_id).status == "completed"
    assert [request.action for request in downstream.requests] == [
        "reserve",
        "charge",
        "pack",
        "pack",
        "dispatch",
    ]
    assert downstream.actions() == ["reserve", "charge", "pack", "dispatch"]
    assert len(client.get_ancestry(run_id).children) == 1


def test_a_run_keeps_what_it_pinned_across_an_edit_and_a_restart(cluster, client, downstream):
    client.register(SHIPPED_ORDER, SHIPMENT)
    hold = downstream.hold("charge")
    downstream.script("dispatch", "declined")
    run_id = client.start("shipped-order").run_id
    hold.wait()

    edited = in_order("shipped-order", step("reserve", "release-2"), calling("shipment"))
    client.register(edited, in_order("shipment", step("pack-2")))
    cluster.scheduler.kill()
    hold.release.set()
    cluster.start()

    assert client.result(run_id).compensation_status == "completed"
    assert client.run("shipped-order").status == "completed"
    old, new = ["reserve", "charge", "pack", "unpack", "refund", "release"], ["reserve", "pack-2"]
    assert downstream.actions() == old + new


def test_twenty_starts_with_one_key_make_one_run_that_survives_a_restart(cluster, client, downstream):
    client.register(in_order("keyed", step("charge")), in_order("other", step("ship")))
    hold = downstream.hold("charge")
    with ThreadPoolExecutor(20) as pool:
        handles = list(pool.map(lambda _: client.start("keyed", idempotency_key="once"), range(20)))
    hold.wait()
    cluster.scheduler.kill()
    hold.release.set()
    cluster.start()

    assert len({handle.run_id for handle in handles}) == 1
    assert [handle.already_existed for handle in handles].count(False) == 1
    for workflow_id, inputs in (("other", None), ("keyed", {"x": 1})):
        with pytest.raises(FlowkeelError) as refusal:
            client.start(workflow_id, inputs, idempotency_key="once")
        assert refusal.value.code == "idempotency_key_mismatch"
    assert client.run("keyed", idempotency_key="once").run_id == handles[0].run_id
    assert len(downstream.requests) == 1
