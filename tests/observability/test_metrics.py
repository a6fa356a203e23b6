"""What an engine's metrics say about runs that really took place."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import aiohttp
import pytest

from flowkeel.hosting.observing import run_observed
from flowkeel.hosting.single_process import embedded
from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk import Client, NodeError, Worker, node
from flowkeel.serving.exposition import exposed
from flowkeel.serving.samples import OTHER
from tests.observability.scraping import ANY_PORT, scrape
from tests.sdk.harness import first_event, one_step
from tests.support.core import core, flow
from tests.support.servers import free_port


@node("t.slow")
async def slow():
    await asyncio.sleep(0.03)


@node("t.refuse")
async def refuse():
    raise NodeError("no", "no", retryable=False)


@asynccontextmanager
async def measured(database_url="sqlite://:memory:", max_ids=100):
    async with AsyncExitStack() as stack:
        address = await stack.enter_async_context(exposed(ANY_PORT, "test", max_ids))
        engine = await stack.enter_async_context(embedded(database_url))
        yield address, await stack.enter_async_context(Client(engine.address))


async def test_each_run_and_attempt_counts_once():
    async with measured() as (address, client), Worker([slow, refuse], client.address):
        skipped = flow(core("a", "noop", disabled=True), id="skipped")
        await client.register(one_step("t.slow", "good"), one_step("t.refuse", "bad"), skipped)
        for key in ("one", "one", "two"):
            await client.run("good", idempotency_key=key)
        await client.fork((await client.run("bad")).run_id, "replay")
        await client.run("skipped")
        with pytest.raises(FlowkeelError):
            await client.get_run("default/r0123456789abcdef")
        found = await scrape(address, until=lambda found: found("publish_lag_rows") == 0)

    assert (found("runs_started_total"), found("runs_started_total", workflow="good")) == (4, 2)
    assert (found("runs_ended_total"), found("runs_ended_total", workflow="bad", status="failed")) == (4, 1)
    assert (
        found("runs_without_terminal_total") == found("runs_without_terminal_total", workflow="skipped") == 1
    )
    assert found("tasks_ended_total", node_type="t.slow", outcome="succeeded") == 2
    assert found("tasks_ended_total", node_type="t.refuse", outcome="failed") == 1
    assert found("task_wait_seconds_count") == found("tasks_ended_total") == 3
    for name, labels in (("task", {"node_type": "t.slow"}), ("run", {"workflow": "good"})):
        assert [found(f"{name}_seconds_bucket", le=le, **labels) for le in ("0.025", "60.0")] == [0, 2]
    assert found("commit_changes_total") >= found("commit_seconds_count") >= 7
    assert found("calls_total", method="GetRun", code="NOT_FOUND") == 1
    assert (found("workers", node_type="t.slow"), found("partitions")) == (1, 32)


async def test_what_is_owed_and_open_is_counted_after_a_restart(database_url):
    charge = {"id": "a", "typeId": "t.slow", "compensation": {"nodeTypeId": "t.refuse"}, "next": "b"}
    async with embedded(database_url) as engine, Client(engine.address) as client:
        async with Worker([slow, refuse], client.address):
            await client.register(
                flow(charge, core("b", "fail"), id="owing"),
                one_step("core.approvalGate", "asking"),
                one_step("t.slow", "unserved"),
            )
            await client.run("owing")
        await first_event(client, (await client.start("asking")).run_id, "node.suspended")

    async with measured(database_url) as (address, client):
        await client.start("unserved")
        found = await scrape(address, until=lambda found: found("task_oldest_queued_seconds") > 0.1)
        assert found("unwinds_owed") == found("unwinds_owed", workflow="owing", status="failed") == 1
        assert found("dead_letters", workflow="owing") == 1
        assert found("runs_awaiting_people") == found("runs_open", status="waiting-approval") == 1
        assert (found("runs_open"), found("runs_overdue")) == (2, 0)
        assert 0.1 < found("run_oldest_open_seconds", workflow="asking") < 120
        assert (found("tasks_queued", node_type="t.slow"), found("workers")) == (1, 0)

        [owed] = (await client.list_owed()).items
        await client.terminate_compensation(owed.run_id, justification="settled by hand")
        async with Worker([slow], client.address):
            found = await scrape(address, until=lambda found: found("unwinds_owed") + found("runs_open") == 1)
        assert (found("tasks_queued"), found("task_oldest_queued_seconds")) == (0, 0)
        assert found("task_wait_seconds_sum") > 0.1
        assert found("runs_ended_total", workflow="owing") == 0  # it ended before, and was only changed here


async def test_more_tenants_workflows_and_types_add_no_series_and_lose_no_count():
    async def use(address, number):
        @node(f"t.type{number}")
        async def own():
            pass

        tenant, workflow_id = f"tenant{number}", f"flow{number}"
        async with Worker([own], address, tenant=tenant), Client(address, tenant=tenant) as client:
            await client.register(one_step(f"t.type{number}", workflow_id))
            await client.run(workflow_id)

    def series(found):
        return sorted(f"{each.name}{each.labels}" for each in found.samples if "tenant" in each.labels)

    async with measured(max_ids=2) as (address, client):
        for number in range(3):
            await use(client.address, number)
        before = await scrape(address, until=lambda found: not found("runs_open"))
        await asyncio.gather(*(use(client.address, number) for number in range(3, 10)))
        after = await scrape(address, until=lambda found: not found("runs_open"))

    assert series(after) == series(before)
    assert (after("runs_ended_total"), after("runs_ended_total", tenant=OTHER, workflow=OTHER)) == (10, 8)
    assert (after("tasks_ended_total"), after("tasks_ended_total", node_type=OTHER)) == (10, 8)


async def test_a_worker_is_ready_only_while_an_engine_has_accepted_it():
    engine_at, probe_at = (f"127.0.0.1:{free_port()}" for _ in range(2))
    serving = asyncio.create_task(run_observed(Worker([slow], engine_at), probe_at))

    async def until_it_answers(status):
        while True:
            with suppress(aiohttp.ClientConnectionError):
                async with aiohttp.request("GET", f"http://{probe_at}/readyz") as response:
                    if response.status == status:
                        return
            await asyncio.sleep(0.02)

    async with asyncio.timeout(30):
        await until_it_answers(503)
        async with embedded("sqlite://:memory:", listen=engine_at):
            await until_it_answers(200)
        await until_it_answers(503)
    serving.cancel()
    await asyncio.wait([serving])


async def test_a_port_that_is_taken_is_refused_by_name():
    async with exposed(ANY_PORT, "test", 1) as address:
        with pytest.raises(FlowkeelError, match=f"{address}: the port is already in use"):
            await exposed(address, "test", 1).__aenter__()


async def test_a_scrape_shows_a_stalled_commit_and_the_last_counts_while_the_database_is_away(
    postgres, postgres_url
):
    async with measured(postgres_url) as (address, client):
        await client.register(one_step("core.approvalGate"))
        await client.start("w")
        await scrape(address, until=lambda found: found("runs_awaiting_people") == 1)
        postgres.stop()
        starting = asyncio.create_task(client.start("w"))
        found = await scrape(address, until=lambda found: found("commit_pending_seconds") > 0.2)
        assert (found("runs_awaiting_people"), found("count_age_seconds") > 0.2) == (1, True)

        await asyncio.to_thread(postgres.start)
        await starting
        await scrape(
            address, until=lambda found: (found("runs_open"), found("commit_pending_seconds")) == (2, 0)
        )
