"""Retrying and ending a run that is set aside, over REST."""

import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from flowkeel.hosting.embedded import embedded
from flowkeel.sdk import Worker
from tests.gateway.support import ACCEPT, HOST, Http, fine

SET_ASIDE = (422, "flowkeel.run_set_aside")
PAY = {"id": "pay", "typeId": "test.fine", "compensation": {"nodeTypeId": "test.fine"}, "next": "gate"}


@asynccontextmanager
async def serving(path, session):
    async with embedded(f"sqlite://{path}", http="127.0.0.1:0") as engine, Worker([fine], engine.address):
        yield Http(session, f"http://{engine.http_address}")


def replace_first_row(path, data):
    with closing(sqlite3.connect(path)) as database, database:
        [(earlier,)] = database.execute("SELECT data FROM log WHERE first_record = 0")
        database.execute("UPDATE log SET data = ? WHERE first_record = 0", [data])
    return earlier


@pytest.fixture
async def corrupt(tmp_path, session):
    """A run that has paid and waits at a gate, and whose log was then damaged."""
    path = tmp_path / "flowkeel.db"
    async with serving(path, session) as http:
        await http.register({"id": "main", "nodes": [PAY, {"id": "gate", "typeId": "core.approvalGate"}]})
        run = await http.start("main")
        last = -1
        while (page := await http.get(f"{run}/events/poll?afterSequence={last}"))[
            "status"
        ] != "waiting-approval":
            last = page["lastSequence"]
    intact = replace_first_row(path, b"\xff")
    async with serving(path, session) as http:
        refused = await http.send("POST", f"{run}/interrupts/gate", ACCEPT)
        assert "is corrupt" in refused.body["message"]
        yield http, run, lambda: replace_first_row(path, intact)


async def test_a_retry_gives_the_cause_until_the_log_is_mended(corrupt):
    http, run, mend = corrupt
    refused = await http.send("POST", f"{HOST}{run}:retry")
    assert (refused.status, refused.body["error"]) == SET_ASIDE
    assert "is corrupt" in refused.body["message"]
    assert len((await http.get(f"{HOST}/runs?attention=set-aside"))["runs"]) == 1

    mend()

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
