"""A plan that was changed in the database fails its runs closed, and none of it is executed."""

import sqlite3
from contextlib import closing, suppress

import pytest

from flowkeel.cli.hosting.embedded import embedded
from flowkeel.model.values import decode, encode
from flowkeel.sdk import Client, FlowkeelError
from tests.support.core import core, flow


def changing(change):
    def damage(data):
        bundle = decode(data)
        change(bundle["plans"]["main"])
        return encode(bundle)

    return damage


DAMAGE = {
    "unknown_edge_target": changing(lambda plan: plan["edges"][0].update(target="nowhere")),
    "digest": changing(lambda plan: plan["nodes"][1].update(disabled=True)),
    "truncated": lambda data: data[:-9],
}


@pytest.mark.parametrize("cause", DAMAGE)
async def test_a_run_on_a_tampered_plan_fails_and_says_why(cause, tmp_path):
    path = tmp_path / "flowkeel.db"
    async with embedded(f"sqlite://{path}") as engine, Client(engine.address) as client:
        await client.register(flow(core("gate", "approvalGate", next="pay"), core("pay", "noop")))
        run_id = (await client.start("main")).run_id
    with closing(sqlite3.connect(path)) as database, database:
        [(data,)] = database.execute("SELECT data FROM bundles")
        database.execute("UPDATE bundles SET data = ?", [DAMAGE[cause](data)])

    async with embedded(f"sqlite://{path}") as engine, Client(engine.address) as client:
        with suppress(FlowkeelError):
            await client.resolve(run_id, {"action": "accept"}, node_id="gate")
        result = await client.result(run_id)
        events = (await client.list_events(run_id)).events

    assert (result.status, result.error.code) == ("failed", "flowkeel.invalid_plan")
    assert cause in result.error.message
    assert "pay" not in {event.node_id for event in events}
