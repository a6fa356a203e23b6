"""The schedulers ride out the loss of whatever they depend on."""

import asyncio
import json
import subprocess

from tests.processes.sagas import SHIPMENT, SHIPPED_ORDER, in_order, order, step
from tests.support import records
from tests.support.cluster import FLOWKEEL, clean_environment


async def test_runs_and_calls_wait_for_a_killed_database(fleet, downstream):
    client = fleet.client_beside(fleet.home)
    await client.register(SHIPPED_ORDER, SHIPMENT)
    hold = downstream.hold("charge")
    under_way = await client.start("shipped-order", idempotency_key=fleet.key_on(fleet.home))
    await asyncio.to_thread(hold.wait)

    fleet.postgres.kill()
    hold.release.set()
    started_meanwhile = asyncio.create_task(client.run("shipment"))
    await asyncio.to_thread(fleet.home.wait_for, "the database is unreachable")
    assert downstream.actions() == ["reserve", "charge"]  # nothing is acted on before it is durable
    await asyncio.to_thread(fleet.postgres.start)

    assert (await client.result(under_way.run_id)).status == "completed"
    assert (await started_meanwhile).status == "completed"
    assert sorted(downstream.actions()) == sorted(["reserve", "charge", *["pack", "dispatch"] * 2])
    await fleet.assert_all_is_published()


async def test_parents_finish_without_nats_and_the_events_catch_up(fleet):
    client = fleet.clients[fleet.home]
    await client.register(SHIPPED_ORDER, SHIPMENT)

    fleet.bus.kill()
    results = await asyncio.gather(*(each.run("shipped-order") for each in fleet.clients.values()))
    await asyncio.to_thread(fleet.bus.start)

    assert {result.status for result in results} == {"completed"}
    await fleet.assert_all_is_published()


async def test_republishing_rebuilds_a_lost_stream(fleet):
    await fleet.clients[fleet.home].register(SHIPPED_ORDER, SHIPMENT)
    await asyncio.gather(*(each.run("shipped-order") for each in fleet.clients.values()))
    assert await records.publishers_caught_up(fleet.database_url)
    fleet.bus.wipe()
    fleet.bus.start()
    assert await records.published_events(fleet.bus.url) == {}

    logged = await records.logged_events(fleet.database_url)
    count = 0
    for tenant in {run_id.partition("/")[0] for run_id in logged}:
        command = [
            *FLOWKEEL,
            "events",
            "republish",
            "--json",
            "--address",
            fleet.home.address,
            "--tenant",
            tenant,
        ]
        printed = subprocess.check_output(
            command, env=clean_environment(FLOWKEEL_API_KEY=fleet.cluster.token)
        )
        count += json.loads(printed)["events"]

    assert await records.published_events(fleet.bus.url) == logged
    assert count == sum(map(len, logged.values()))


async def test_either_planner_and_either_compensation_service_will_do(fleet, downstream):
    cluster = fleet.cluster
    for number, (planner, compensation) in enumerate(
        zip(cluster.planners, cluster.compensations, strict=True)
    ):
        await asyncio.to_thread(cluster.start)
        planner.kill()
        compensation.kill()

        await fleet.clients[fleet.home].register(order(charge=step("charge", f"refund-{number}")))
        for client in fleet.clients.values():
            downstream.script("ship", "declined")
            assert (await client.run("order")).compensation_status == "completed"

        assert len(downstream.asked(f"refund-{number}")) == len(fleet.clients)


async def test_without_a_planner_known_workflows_run_and_registrations_wait(fleet):
    client = fleet.clients[fleet.home]
    await client.register(in_order("known", step("charge")))
    await client.run("known", idempotency_key=fleet.key_on(fleet.home))
    for planner in fleet.cluster.planners:
        planner.kill()

    assert (await client.run("known", idempotency_key=fleet.key_on(fleet.home))).status == "completed"
    registering = asyncio.create_task(client.register(in_order("new", step("ship"))))
    await asyncio.to_thread(fleet.cluster.start)

    await registering
    assert (await client.run("new")).status == "completed"
