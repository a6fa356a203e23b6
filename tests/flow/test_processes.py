"""Concurrency keys, signals, bulk cancel and a large map, on two schedulers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.flow.big_map import map_through
from tests.kit.shop import core, flow

ONE_PER_KEY = {"concurrency": {"limit": 1, "key": "inputs.key"}}
GATE = core("gate", "approvalGate")


def act(action, **fields):
    return {"id": action, "typeId": "bank.act", "inputs": {"action": action}, **fields}


def awaiting(node_id, event):
    return core(node_id, "interrupt", kind="external-event", data={"eventType": event})


def until_asked(client, run_id):
    assert any(event.type == "interrupt.requested" for event in client.events(run_id))


def kill_and_restart(*schedulers):
    for scheduler in schedulers:
        scheduler.kill()
    for scheduler in schedulers:
        scheduler.start(wait=False)
    for scheduler in schedulers:
        scheduler.wait_until_ready()


def test_a_limit_of_one_never_admits_two_even_across_a_kill(cluster, clients, downstream):
    clients[0].register(flow(act("enter"), act("leave"), id="turns", settings=ONE_PER_KEY))
    downstream.script("leave", *["done"] * 10)
    hold = downstream.hold("leave")
    keys = ["a", "b", "c"] * 20
    with ThreadPoolExecutor(16) as pool:
        starts = [pool.submit(clients[at % 2].start, "turns", {"key": key}) for at, key in enumerate(keys)]
    key_of = {start.result().run_id: key for start, key in zip(starts, keys, strict=True)}
    hold.wait()
    kill_and_restart(cluster.schedulers[1])
    hold.release.set()

    assert {clients[0].result(run_id).status for run_id in key_of} == {"completed"}
    for key in "abc":
        turns = [each.run_id for each in downstream.ledger.values() if key_of[each.run_id] == key]
        assert len(turns) == 40
        assert turns[::2] == turns[1::2]  # each run left before the next entered


ENDINGS = {
    "completed": ("completed", "none"),
    "ended-early": ("completed", "none"),
    "failed": ("failed", "completed"),
    "rejected": ("failed", "completed"),
    "timed-out": ("failed", None),
    "undo-held": ("failed", "manual"),
    "cancelled": ("cancelled", "completed"),
    "cancelled-while-paused": ("cancelled", "completed"),
    "unwound": ("cancelled", "completed"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_way_of_ending_frees_the_slot(ending, clients, downstream):
    first, second = clients
    last = core("last", {"failed": "fail", "undo-held": "fail", "ended-early": "end"}.get(ending, "noop"))
    undone = act("charge", compensation={"nodeTypeId": "bank.act", "inputMapping": {"action": "refund"}})
    policy = {
        "triggers": ["node-failure", "run-cancel", "cap-breach", "operator-request"],
        "exhaustedDisposition": "manual-intervention",
    }
    first.register(flow(undone, GATE, last, id=ending, settings=ONE_PER_KEY | {"compensation": policy}))
    if ending == "undo-held":
        downstream.script("refund", "declined")
    deadline = {"version": 1, "run": {"runTimeoutMs": 1000}} if ending == "timed-out" else None
    holder = first.start(ending, {"key": "k"}, configurable=deadline).run_id
    if not deadline:
        until_asked(first, holder)
    quitter, waiter = (second.start(ending, {"key": "k"}) for _ in range(2))
    assert deadline or (quitter.status, waiter.status) == ("pending", "pending")
    second.cancel(quitter.run_id)  # it gives up its place in the queue

    match ending:
        case "cancelled-while-paused":
            first.pause(holder)
            first.cancel(holder)
        case "cancelled":
            first.cancel(holder)
        case "unwound":
            first.request_compensation(holder)
        case "rejected":
            first.resolve(holder, {"action": "reject"})
        case _ if not deadline:
            first.resolve(holder, {"action": "accept"})

    result, (status, compensation_status) = first.result(holder), ENDINGS[ending]
    assert result.status == status
    assert compensation_status in (None, result.compensation_status)
    until_asked(second, waiter.run_id)


def test_an_early_signal_outlives_a_kill_and_a_repeated_id_counts_once(cluster, clients):
    first, second = clients
    first.register(flow(GATE, awaiting("one", "paid"), awaiting("two", "paid"), id="signals"))
    run_id = first.start("signals").run_id
    assert first.signal(run_id, "paid", {"cents": 1}, signal_id="s-1")
    kill_and_restart(*cluster.schedulers)
    assert not second.signal(run_id, "paid", {"cents": 99}, signal_id="s-1")
    second.resolve(run_id, {"action": "accept"})
    assert second.get_run(run_id).status == "waiting-external"
    assert second.signal(run_id, "paid", {"cents": 2}, signal_id="s-2")

    assert first.result(run_id).status == "completed"
    assert [each.outputs["output"]["cents"] for each in first.get_run(run_id).nodes[1:]] == [1, 2]


def test_runs_found_by_tag_are_cancelled_in_bulk(clients):
    first, second = clients
    first.register(flow(GATE, id="bulk"))
    with ThreadPoolExecutor(16) as pool:
        spared, *tagged = pool.map(
            lambda at: first.start("bulk", tags="batch" if at else ()).run_id, range(131)
        )
    first.resolve(tagged[0], {"action": "accept"})
    found, token = [], ""
    while token is not None:
        page = second.list_runs(tag="batch", page_size=50, page_token=token)
        found, token = found + [each.run_id for each in page.items], page.next_page_token
    assert sorted(found) == sorted(tagged)

    outcomes = second.cancel_many(found)
    assert [(each.run_id, each.error.code) for each in outcomes if each.error] == [
        (tagged[0], "run_terminal")
    ]
    assert {first.result(run_id).status for run_id in tagged[1:]} == {"cancelled"}
    assert first.get_run(spared).status == "waiting-approval"


def test_a_map_keeps_its_order_and_its_limit_across_a_kill(cluster, clients):
    map_through(clients[0], 7000, lambda: kill_and_restart(*cluster.schedulers))
