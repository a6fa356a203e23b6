"""What happens between two schedulers."""

import asyncio

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from flowkeel.model.limits import MIB
from flowkeel.sdk import Client, FlowkeelError, Worker
from tests.network.nodes import echo
from tests.observability.scraping import metrics_address, scrape
from tests.sdk.harness import first_event, one_step, waits_for

[WAIT] = waits_for("go")["nodes"]


async def is_serving(cluster, scheduler):
    async with cluster.endpoint(scheduler).open() as channel:
        return (await HealthStub(channel).Check(HealthCheckRequest())).status == HealthCheckResponse.SERVING


async def test_a_large_answer_and_a_large_fork_cross_between_replicas(pair):
    async def broken_streams():
        return (await scrape(metrics_address(far)))("calls_total", method="Exchange", code="CANCELLED")

    near, far = pair.cluster.schedulers
    copy = {"typeId": "core.identity", "inputs": {"text": "{{ inputs.text }}"}}
    copies = [copy | {"id": f"n{number}", "next": f"n{number + 1}"} for number in range(19)]
    nodes = [WAIT | {"next": "n0"}, *copies, {"id": "n19", "typeId": "core.identity"}]
    text = "x" * (7 * MIB // 2)
    async with pair.cluster.client(near, patience_s=0) as client:
        await client.register({"id": "large", "nodes": nodes})
        run = await client.start("large", {"text": text}, idempotency_key=pair.key_on(far))
        before, copied = await broken_streams(), 0
        async for event in client.events(run.run_id):  # the copies are one commit, and so one answer
            if event.type == "node.suspended":
                await client.signal(run.run_id, "go")
            copied += event.payload.get("outputs") == {"text": text}
        fork = await client.fork(run.run_id, "replay", idempotency_key=pair.key_on(far))
        assert (copied, (await client.result(fork.run_id)).status) == (19, "completed")
        assert await broken_streams() == before


async def test_work_moves_to_one_scheduler_while_the_two_cannot_reach_each_other(pair):
    cluster = pair.cluster
    kept, left_out = cluster.schedulers
    nodes = [WAIT | {"next": "a"}, {"id": "a", "typeId": "t.echo"}]
    async with (
        Worker([echo], kept.address),
        Client(kept.address, patience_s=60) as client,
        Client(f"ipv4:{left_out.address},{kept.address}", patience_s=60) as roaming,
        Client(left_out.address, patience_s=0) as stuck,
    ):
        await client.register({"id": "waits", "nodes": nodes}, one_step("t.echo"))
        keys = [pair.key_on(each) for each in cluster.schedulers]
        waiting = [await roaming.start("waits", idempotency_key=key) for key in keys]
        for run in waiting:
            await first_event(client, run.run_id, "node.suspended")

        pair.links[kept].cut()
        pair.links[left_out].silence()
        keys = [pair.key_on(each) for each in cluster.schedulers for _ in range(2)]
        callers = [client, roaming] * 2
        results = await asyncio.gather(
            *(each.run("w", idempotency_key=key) for each, key in zip(callers, keys, strict=True))
        )
        for run in waiting:
            await roaming.signal(run.run_id, "go")
            results.append(await roaming.result(run.run_id))
        assert [result.status for result in results] == ["completed"] * 6

        await pair.shared_among(kept)
        assert [await is_serving(cluster, each) for each in (kept, left_out)] == [True, False]
        with pytest.raises(
            FlowkeelError, match=f"cannot reach the one at {pair.links[kept].address}"
        ) as refused:
            await stuck.run("w")
        assert refused.value.code == "service_unavailable"
        metrics = await scrape(*map(metrics_address, cluster.schedulers))
        assert (metrics("peers_unreachable"), metrics("left_out")) == (2, 1)
        assert all("another scheduler is alive but unreachable" in each.log for each in cluster.schedulers)

        for link in pair.links.values():
            link.heal()
        await pair.shared_among(kept, left_out)
        assert await is_serving(cluster, left_out)
        assert (await stuck.run("w")).status == "completed"
    assert [each.log.count("this scheduler is left out") for each in (kept, left_out)] == [0, 1]
