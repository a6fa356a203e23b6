import asyncio

from flowkeel.store.errors import Unstorable
from tests.simulation.desk import scripted
from tests.support.core import core, flow


@scripted
async def test_a_change_that_the_database_cannot_store_costs_no_other_run_anything(desk):
    await desk.open(flow(core("gate", "approvalGate")))
    desk.rig.errors_expected = True
    unlucky, *others = [await desk.start() for _ in range(8)]
    replica = desk.owner().replica
    runs, epochs, shared = replica.world.store.runs, dict(replica.run_loop.group_commit.epochs), []
    commit = runs.commit

    async def refusing_one_row(written):
        if any(row.run_id == unlucky.run_id and b"signal-received" in row.data for row in written.log):
            shared.append(len(written.log))
            raise Unstorable
        await commit(written)

    runs.commit = refusing_one_row
    signals = (desk.call("signal_run", run, name="paid") for run in (*others, unlucky))
    *_, refusal = await asyncio.gather(*signals, return_exceptions=True)

    assert refusal.code == "flowkeel.run_set_aside"
    assert max(shared) > 1
    assert [len(run.payloads("flowkeel.signal-received")) for run in (unlucky, *others)] == [0] + [1] * 7
    assert replica.run_loop.group_commit.epochs == epochs
