"""Who shares a concurrency key."""

import pytest

from tests.kit.shop import core, flow

GATE = core("gate", "approvalGate")


def statuses(flowkeel):
    return [run.status for run in flowkeel.runs()]


@pytest.mark.parametrize("limit", [1, 2])
def test_a_schedule_that_queues_keeps_both_its_queue_and_the_limit(flowkeel, limit):
    hourly = {"id": "hourly", "type": "schedule", "config": {"cron": "0 * * * *", "overlap": "queue"}}
    flowkeel.register(flow(GATE, settings={"concurrency": {"limit": limit}}, triggers=[hourly]))
    by_hand = [flowkeel.run("flow") for _ in range(limit)]
    flowkeel.advance(hours=2)
    assert statuses(flowkeel)[limit:] == ["pending", "pending"]
    for run in by_hand:
        run.approve()
    assert statuses(flowkeel)[limit:] == ["waiting-approval", "pending"]


def test_keys_that_are_equal_as_json_are_one_key(flowkeel):
    flowkeel.register(flow(GATE, settings={"concurrency": {"limit": 1, "key": "[inputs.account]"}}))
    for account in (1, 1.0, "1", True):
        flowkeel.run("flow", {"account": account})
    assert statuses(flowkeel) == ["waiting-approval", "pending", "waiting-approval", "waiting-approval"]
