"""Retrying and ending a run that is set aside, over REST."""

from contextlib import asynccontextmanager
from functools import partial

import asyncpg
import pytest

from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Worker
from tests.gateway.support import ACCEPT, HOST, Http, fine

SET_ASIDE = (422, "flowkeel.run_set_aside")
PAY = {"id": "pay", "typeId": "test.fine", "compensation": {"nodeTypeId": "test.fine"}, "next": "gate"}


@asynccontextmanager
async def serving(url, session):
    async with embedded(url, http="127.0.0.1:0") as engine, Worker([fine], engine.address):
        yield Http(session, f"http://{engine.http_address}")


async def replace_first_row(url, data):
    database = await asyncpg.connect(url)
    earlier = await database.fetchval("SELECT data FROM flowkeel.log WHERE first_record = 0")
    await database.execute("UPDATE flowkeel.log SET data = $1 WHERE first_record = 0", data)
    await database.close()
    return earlier


@pytest.fixture
async def corrupt(postgres_url, session):
    """A run that has paid and waits at a gate, and whose log was then damaged."""
    url = postgres_url
    async with serving(url, session) as http:
        await http.register({"id": "main", "nodes": [PAY, {"id": "gate", "typeId": "core.approvalGate"}]})
        run = await http.start("main")
        page = await http.get(f"{run}/events/poll")
        while page["status"] != "waiting-approval":
            page = await http.get(f"{run}/events/poll?afterSequence={page['lastSequence']}")
    intact = await replace_first_row(url, b"\xff")
    async with serving(url, session) as http:
        refused = await http.send("POST", f"{run}/interrupts/gate", ACCEPT)
        assert "is corrupt" in refused.body["message"]
        yield http, run, partial(replace_first_row, url, intact)


async def test_a_retry_gives_the_cause_until_the_log_is_mended(corrupt):
    http, run, mend = corrupt
    refused = await http.send("POST", f"{HOST}{run}:retry")
    assert (refused.status, refused.body["error"]) == SET_ASIDE
    assert "is corrupt" in refused.body["message"]
    assert len((await http.get(f"{HOST}/runs?attention=set-aside"))["runs"]) == 1

    await mend()

    assert await http.post(f"{HOST}{run}:retry") == {"status": "waiting-approval"}
    await http.post(f"{run}/interrupts/gate", ACCEPT)
    assert (await http.get(f"{HOST}{run}/result"))["result"]["status"] == "completed"
    assert (await http.get(f"{HOST}/runs?attention=set-aside"))["runs"] == []


async def test_only_a_cancel_that_keeps_effects_ends_it(corrupt):
    http, run, _ = corrupt
    assert await http.refusal("POST", f"{HOST}{run}:cancel") == SET_ASIDE

    ended = await http.post(f"{HOST}{run}:cancel", {"keepEffects": True, "reason": "settled by hand"})

    assert ended == {"status": "cancelled"}
    termination = (await http.get(f"{HOST}{run}"))["run"]["termination"]
    assert "settled by hand" in termination
    assert "may have taken effect: pay" in termination
    assert (await http.get(run))["status"] == "cancelled"
    assert await http.refusal("POST", f"{HOST}{run}:retry") == (409, "run_state_conflict")


async def test_a_healthy_run_cannot_be_ended_with_its_effects_kept(http):
    run = await http.start("gates")
    assert await http.refusal("POST", f"{HOST}{run}:cancel", {"keepEffects": True}) == (
        409,
        "run_state_conflict",
    )
    assert (await http.get(run))["status"] == "waiting-approval"
