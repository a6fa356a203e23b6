from flowkeel.model.attention import DEAD_LETTER, OWES_UNDO
from flowkeel.model.ids import partition_of
from flowkeel.scheduler.jobs.retention import Retention
from flowkeel.store.rows import RunFilter
from tests.store.writer import EVERY_PARTITION, ended, run_row, running


async def remaining(store, tenant="t"):
    runs, _ = await store.runs.list(RunFilter(tenant), "", 1000)
    return {run.run_id for run in runs}


async def sweep_until_done(store, owns=lambda partition: True):
    while await Retention(store, 900, owns, lambda: 1000).sweep():
        pass


async def test_it_keeps_every_run_that_anything_may_still_need(store, writer):
    kept = [
        run_row("t/live", running(None)),
        run_row("t/recent", ended(100)),
        run_row("t/owes", ended(status="failed", attention=OWES_UNDO | DEAD_LETTER)),
        run_row("t/held", ended(status="failed", compensation="manual")),
        run_row("t/has-a-timer", ended(wake_at_ms=5000)),
        run_row("t/child", ended(), parent_id="t/live"),
        run_row("t/grandchild", ended(), parent_id="t/child"),
        run_row("t/child-of-debtor", ended(), parent_id="t/owes"),
        run_row("t/source", ended(status="failed")),
        run_row("t/child-of-source", ended(), parent_id="t/source"),
        run_row("t/fork", running(), source_id="t/source"),
        run_row("t/unpublished", ended()),
    ]
    purged = [
        run_row("t/done", ended(99), tags=("a", "b")),
        run_row("t/child-of-done", ended(), parent_id="t/done"),
        run_row("t/undone", ended(status="failed", compensation="completed", attention=DEAD_LETTER)),
        run_row("t/fork-of-undone", ended(), source_id="t/undone"),
        run_row("u/other-tenant", ended()),
    ]
    log = await writer.start(*kept, *purged)
    await store.outbox.advance({row.partition: row.position for row in log})
    await writer.commit(log=[writer.row("t/unpublished", "run.completed")])

    await sweep_until_done(store)

    assert await remaining(store) | await remaining(store, "u") == {run.run_id for run in kept}
    fetch = store.database.general.fetch
    assert {run_id for (run_id,) in await fetch("SELECT run_id FROM log")} == {run.run_id for run in kept}
    assert not await fetch("SELECT * FROM run_tags")


async def test_it_works_through_many_batches_of_its_own_partitions(store, writer):
    run_ids = [f"t/{n}" for n in range(700)]
    await writer.start(*(run_row(run_id, ended()) for run_id in run_ids))
    await store.outbox.advance(dict.fromkeys(EVERY_PARTITION, 700))
    await sweep_until_done(store, lambda partition: partition < 16)
    assert await remaining(store) == {run_id for run_id in run_ids if partition_of(run_id) >= 16}
