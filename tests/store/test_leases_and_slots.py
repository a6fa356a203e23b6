import asyncio

from flowkeel.model.ids import partition_of
from flowkeel.store.leases import Cluster, Member
from flowkeel.store.rows import Lease, Owner, Slot
from tests.store.writer import EVERY_PARTITION, run_row, running


async def test_a_partition_has_one_live_owner(store):
    leases = store.leases
    await leases.join("a", "a:1", 60_000)
    await leases.join("b", "b:1", 60_000)
    assert await leases.acquire("a", [1, 0]) == [Lease(0, 1, 0, 0), Lease(1, 1, 0, 0)]
    assert await leases.acquire("b", [1, 2]) == [Lease(2, 1, 0, 0)]
    await leases.release("b", [0])
    owners = {0: Owner("a", "a:1", 1), 1: Owner("a", "a:1", 1), 2: Owner("b", "b:1", 1)}
    members = {"a": Member("a:1", "news"), "b": Member("b:1", "")}
    assert await leases.heartbeat("a", "a:1", 60_000, True, "news") == Cluster(("b",), owners, members)

    await leases.release("a", [0])
    assert await leases.acquire("b", [0, 1]) == [Lease(0, 2, 0, 0)]
    assert 1 not in (await leases.heartbeat("a", "a:1", -1, False)).owners
    assert await leases.acquire("b", [1, 2]) == [Lease(1, 2, 0, 0), Lease(2, 2, 0, 0)]

    await leases.join("b-restarted", "b:1", 60_000)
    cluster = await leases.heartbeat("b-restarted", "b:1", 60_000, False)
    assert (cluster.replicas, cluster.owners) == (("b-restarted",), {})


async def test_racing_replicas_never_share_a_partition(store):
    names = [f"replica-{n}" for n in range(4)]
    for name in names:
        await store.leases.join(name, name, 60_000)
    won = await asyncio.gather(*(store.leases.acquire(name, EVERY_PARTITION) for name in names))
    assert sorted(lease.partition for leases in won for lease in leases) == list(EVERY_PARTITION)


async def test_a_lease_tells_where_the_log_and_the_publisher_stand(store, writer):
    partition = partition_of("t/a")
    await writer.start(run_row("t/a"))
    await writer.commit(log=[writer.row("t/a", "node.started"), writer.row("t/a", "node.completed")])
    await store.outbox.advance({partition: 2})
    await store.outbox.advance({partition: 1})
    assert await store.leases.acquire("one", [partition]) == [Lease(partition, 2, head=3, cursor=2)]
    await store.outbox.advance({partition: 9})
    assert await store.leases.acquire("one", [partition]) == [Lease(partition, 3, head=9, cursor=9)]


async def test_slots_go_to_the_longest_waiters_and_never_past_the_limit(store, writer):
    queue = ["t/e", "t/d", "t/c", "t/b", "t/a"]
    slots = [Slot(run_id, 0, "pair", 2) for run_id in queue] + [Slot("t/z", 1, "single", 1)]
    await writer.start(
        *(run_row(slot.run_id, running(None, "pending")) for slot in slots), slots_joined=slots
    )
    assert await store.slots.stalled([0]) == (["pair"], [])

    admitted = await asyncio.gather(*(store.slots.admit(["single", "pair", "unknown"]) for _ in range(6)))
    assert sorted(admitted) == [[]] * 5 + [["t/e", "t/d", "t/z"]]
    await writer.commit(changed=[("t/e", running())])
    assert await store.slots.stalled([0]) == ([], ["t/d"])

    await writer.commit(slots_left=["t/c"])
    assert await store.slots.admit(["pair"]) == []
    await writer.commit(slots_left=["t/e"])
    assert await store.slots.admit(["pair"]) == ["t/b"]

    await writer.commit(slots_left=["t/d", "t/b"], slots_joined=[Slot("t/lowered", 0, "pair", 1)])
    assert await store.slots.admit(["pair"]) == ["t/a"]
