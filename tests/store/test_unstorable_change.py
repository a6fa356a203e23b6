from flowkeel.store.errors import Unstorable
from tests.simulation.desk import scripted
from tests.support.core import flow, work


@scripted
async def test_a_change_that_the_database_cannot_store_costs_no_other_run_anything(desk):
    await desk.open(flow(work("a", next="b"), work("b")))
    desk.rig.errors_expected = True
    unlucky, *others = [await desk.start() for _ in range(8)]
    replica = desk.owner().replica
    runs, epochs, shared = replica.world.store.runs, dict(replica.engine.journal.epochs), []
    commit = runs.commit

    async def refusing_one_row(written):
        for row in written.log:
            if row.run_id == unlucky.run_id and b"node.completed" in row.data:
                shared.append(len(written.log))
                raise Unstorable
        await commit(written)

    runs.commit = refusing_one_row
    desk.worker(succeeds=True)

    assert {await desk.ending(run) for run in others} == {"completed"}
    assert max(shared) > 1
    assert unlucky.payloads("node.completed") == []
    assert replica.engine.journal.epochs == epochs
