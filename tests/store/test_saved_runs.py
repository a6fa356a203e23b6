"""Runs that an earlier release left half way end here as that release ends them, its faults aside.

tests/store/saved/save.py wrote the databases, and what is expected of them.
"""

import asyncio
import json
from pathlib import Path

import pytest

from flowkeel.sdk import FlowkeelError
from flowkeel.store.migrations import FORMAT_VERSION
from tests.store.saved.cases import CARD, CASES, until
from tests.store.saved.finishing import divergences, finish, load, serving


@pytest.fixture(params=range(1, FORMAT_VERSION))
async def saved(request, database_url):
    folder = Path(__file__).parent / "saved" / f"format-{request.param}"
    await load(folder, database_url)
    expected = json.loads((folder / "expected.json").read_text())
    # Two wrong endings that these runs have yet to reach: an effect left unlisted, and an undo by core.end.
    outcomes = expected["outcomes"]
    outcomes["child-with-two-undos"]["compensation"] = "manual"
    outcomes["end-beside-child"]["relatives"][0] |= {"compensation": "none", "undone": [], "calls": []}
    return expected


async def test_saved_runs_finish_and_replay(saved, database_url):
    calls, runs = [], saved["runs"]
    async with serving(database_url, calls) as client:
        outcomes = await finish(client, calls, saved)
        assert outcomes == saved["outcomes"]
        await client.result((await client.start("slot", idempotency_key="queued")).run_id)
        await until(
            lambda: client.list_runs(tag="schedule:yearly", status="completed"), lambda page: page.items
        )

        shown = [
            await client.get_run(runs["secret"]),
            *[each async for each in client.events(runs["secret"])],
        ]
        assert CARD["number"] not in repr(shown)
        assert "tok_5b1c9e" not in repr(shown)

        called = len(calls)
        replays = {name: await divergences(client, runs[name]) for name in runs.keys() - saved["diverging"]}
        # It recorded 1989 for int(19.90 * 100), and a replay computes exactly.
        assert {each["divergenceKind"] for each in replays.pop("arithmetic")} == {"output"}
        assert {name: found for name, found in replays.items() if found} == {}
        assert len(calls) == called


async def test_stored_versions_still_start_and_known_keys_find_their_runs(saved, database_url):
    async def start_again(name):
        known = await client.start(name, CASES[name].inputs, idempotency_key=name)
        assert (known.run_id, known.already_existed) == (saved["runs"][name], True)
        try:
            await client.start(name, CASES[name].inputs)
        except FlowkeelError as refusal:
            return f"{name}: {refusal}"

    async with serving(database_url, []) as client:
        refusals = await asyncio.gather(*map(start_again, saved["runs"]))
    assert list(filter(None, refusals)) == []
