import pytest

from flowkeel.model.attention import DEAD_LETTER, OWES_UNDO, WAITS_FOR_INPUT
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import partition_of
from flowkeel.model.records import decode_events
from flowkeel.store.errors import CommitRefused
from flowkeel.store.rows import ChildWait, Commit, RunFilter, Slot
from flowkeel.store.runs import SHORT_LOG_RECORDS, ShortLog
from tests.store.writer import EVERY_PARTITION, Writer, ended, run_row, running


async def refusal_of(store, commit):
    with pytest.raises(CommitRefused) as caught:
        await store.runs.commit(commit)
    return caught.value.lost_partitions, caught.value.stale_tenants, caught.value.existing_runs


async def test_a_run_comes_back_exactly_as_it_was_written(store, writer):
    run = run_row("t/a", parent_id="t/p", source_id="t/s", tags=("nul\0", "é😀", "nul\0"))
    log = await writer.start(run)
    second = writer.row("t/a", "run.completed")
    second.data = bytes(range(256))
    await writer.commit(log=[second], changed=[("t/a", ended())])

    run.summary = ended()
    [loaded] = (await store.runs.load(["t/a", "t/missing"])).values()
    assert (loaded.row, loaded.chunks) == (run, [log[0].data, second.data])
    assert await store.runs.rows({"t/a", "t/missing"}) == {"t/a": run}
    assert await store.runs.list(RunFilter("t", tag="nul\0"), "", 9) == ([run], "")
    with pytest.raises(FlowkeelError, match="without NUL"):
        await store.runs.rows(["t/a\0"])


async def test_a_refused_commit_writes_nothing_and_says_why(store, writer):
    await writer.start(run_row("t/old"))
    fresh = {"waits_begun": [ChildWait("t/c", "t/new", 0, "w")], "slots_joined": [Slot("t/new", 0, "k", 1)]}
    new = run_row("t/new", tags=("x",))

    twice = writer.starting(new, run_row("t/old"), **fresh)
    assert await refusal_of(store, twice) == (set(), set(), {"t/old"})

    rewritten = writer.row("t/old", "run.failed")
    rewritten.first_record = 0
    assert await refusal_of(store, Commit(writer.epochs, log=[rewritten])) == (set(), set(), {"t/old"})

    purged = writer.starting(new, changed=[("t/gone", ended())], **fresh)
    assert await refusal_of(store, purged) == (set(), set(), {"t/gone"})

    await store.catalog.register("t", 0, [], {"shop.pay": b"{}"})
    stale = writer.starting(new, revisions={"t": 0, "unseen": 0}, **fresh)
    assert await refusal_of(store, stale) == (set(), {"t"}, set())

    await store.leases.acquire("one", [7])
    fenced = writer.starting(new, revisions={"t": 1}, changed=[("t/old", ended())], **fresh)
    assert await refusal_of(store, fenced) == ({7}, set(), set())

    assert await store.runs.rows(["t/new", "t/old"]) == {"t/old": run_row("t/old")}
    assert await store.runs.read_log("t/new", 0, 99) == ([], False)
    assert await store.runs.waits([0]) == await store.slots.admit(["k"]) == []


async def test_repeating_a_written_commit_succeeds_even_after_a_takeover(store, writer):
    commit = writer.starting(run_row("t/a"), run_row("t/b"), revisions={"t": 0})
    await store.runs.commit(commit)
    await store.runs.commit(commit)
    await store.leases.leave("one")
    await Writer.of(store, "two")
    await store.runs.commit(commit)
    assert [len(run.chunks) for run in (await store.runs.load(["t/a", "t/b"])).values()] == [1, 1]


async def test_a_log_is_read_from_a_sequence_in_bounded_pieces(store, writer):
    await writer.start(run_row("t/a"))
    rows = await writer.commit(log=[writer.row("t/a", "node.started", "node.completed") for _ in range(1100)])

    assert await store.runs.read_log("t/a", 4, 1) == ([rows[1].data], True)
    assert await store.runs.read_log("t/a", 5, len(rows[2].data) + 1) == ([rows[2].data, rows[3].data], True)
    assert await store.runs.read_log("t/a", 2201, 99) == ([], False)
    seen, more = [], True
    while more:
        chunks, more = await store.runs.read_log("t/a", len(seen), 2**30)
        seen += [event.sequence for chunk in chunks for event in decode_events(chunk)]
    assert seen == list(range(2201))
    for max_bytes in (20_000, 2**30):
        assert [row async for row in store.outbox.of_run("t/a", max_bytes)][1:] == rows


async def test_only_logs_that_are_short_are_read_many_at_once(store, writer):
    firsts = await writer.start(*map(run_row, ("t/short", "t/long", "t/large")))
    rows = [writer.row("t/short", "node.started") for _ in range(SHORT_LOG_RECORDS - 1)]
    others = [writer.row("t/long", "node.started") for _ in range(SHORT_LOG_RECORDS)]
    others += [writer.row("t/large", "node.started", payload={"x": "y" * size}) for size in (5000, 1)]
    await writer.commit(log=rows + others, changed=[("t/short", ended())])

    found = await store.runs.short_logs(["t/short", "t/long", "t/large", "t/none"])

    assert found == {"t/short": ShortLog("completed", [row.data for row in (firsts[0], *rows)])}


async def test_recovery_finds_busy_runs_timers_and_waits(store, writer):
    wakes = {"t/busy": 0, "t/late": 900, "t/soon": 100, "t/next": 200, "t/then": 300, "t/idle": None}
    await writer.start(*(run_row(run_id, running(wake)) for run_id, wake in wakes.items()))
    others = set(EVERY_PARTITION) - {partition_of("t/busy")}
    assert (await store.runs.busy(EVERY_PARTITION), await store.runs.busy(others)) == (["t/busy"], [])
    assert await store.runs.due(EVERY_PARTITION, 300, 9) == ["t/soon", "t/next", "t/then"]
    assert await store.runs.due(EVERY_PARTITION, 999, 2) == ["t/soon", "t/next"]
    assert await store.runs.due([], 999, 2) == []

    live, done, absent = (ChildWait(child, "t/p", 3, "w") for child in ("t/busy", "t/idle", "t/none"))
    await writer.commit(waits_begun=[live, done, absent], changed=[("t/idle", ended())])
    await writer.commit(waits_begun=[live])
    unsettled = await store.runs.unsettled_waits([3])
    assert {wait.child_id: exists for wait, exists in unsettled} == {"t/idle": True, "t/none": False}
    await writer.commit(waits_ended=["t/idle", "t/none"])
    assert (await store.runs.waits([3]), await store.runs.waits([4])) == ([live], [])


async def test_every_filter_pages_through_exactly_its_runs(store, writer):
    standings = [
        ended(),
        running(status="waiting-approval", attention=WAITS_FOR_INPUT),
        ended(status="failed", compensation="partial", attention=OWES_UNDO | DEAD_LETTER),
    ]
    runs = [
        run_row(
            f"t/{'aB_-'[n % 4]}{n}",
            standings[n % 3],
            at_ms=n // 7,
            workflow_id=f"w{n % 2}",
            tags=(f"tag{n % 5}", f"also{n % 2}"),
            parent_id=f"t/p{n % 4}",
            source_id="t/s" if n > 50 else None,
        )
        for n in range(60)
    ]
    await writer.start(*runs, run_row("other/a", tags=("tag1",), parent_id="t/p1"))
    runs.sort(key=lambda run: (run.created_at_ms, run.run_id))
    cases = [
        ({}, lambda run: True),
        ({"workflow_id": "w1"}, lambda run: run.workflow_id == "w1"),
        ({"status": "completed"}, lambda run: run.summary is standings[0]),
        ({"status": "failed"}, lambda run: run.summary is standings[2]),
        ({"compensation_status": "partial"}, lambda run: run.summary is standings[2]),
        ({"compensation_status": "none"}, lambda run: run.summary is not standings[2]),
        ({"attention": WAITS_FOR_INPUT}, lambda run: run.summary is standings[1]),
        ({"attention": WAITS_FOR_INPUT | DEAD_LETTER}, lambda run: run.summary is not standings[0]),
        ({"tag": "tag1", "workflow_id": "w0"}, lambda run: (run.tags[0], run.workflow_id) == ("tag1", "w0")),
        ({"tag": "tag1", "other_tags": ("also0",)}, lambda run: run.tags == ("tag1", "also0")),
        (
            {"tag": "also1", "other_tags": ("tag1", "also1"), "status": "failed"},
            lambda run: run.tags == ("tag1", "also1") and run.summary is standings[2],
        ),
        ({"tag": "tag1", "created_from_ms": 1}, lambda run: "tag1" in run.tags and run.created_at_ms),
        (
            {"tag": "tag1", "status": "failed"},
            lambda run: "tag1" in run.tags and run.summary is standings[2],
        ),
        ({"parent_id": "t/p1"}, lambda run: run.parent_id == "t/p1"),
        ({"source_id": "t/s"}, lambda run: run.source_id),
        ({"created_from_ms": 2, "created_before_ms": 4}, lambda run: run.created_at_ms in (2, 3)),
    ]
    for wanted, matches in cases:
        for oldest_first in (True, False):
            found, token = [], ""
            while token or not found:
                page, token = await store.runs.list(
                    RunFilter("t", **wanted), token, 5, oldest_first=oldest_first
                )
                assert page
                found += page
            assert found == list(filter(matches, runs if oldest_first else runs[::-1])), wanted

    too_large = "Wzk5OTk5OTk5OTk5OTk5OTk5OTk5OTksImEiXQ=="
    for token in ("nonsense", "é", "e30=", "WzEsMl0=", too_large):
        with pytest.raises(FlowkeelError) as caught:
            await store.runs.list(RunFilter("t"), token, 5)
        assert caught.value.code == "validation_error"
