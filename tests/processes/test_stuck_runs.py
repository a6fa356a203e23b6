"""An operator's way with runs that do not move, on PostgreSQL and through the command line."""

import asyncio
import subprocess
from urllib.parse import urlsplit

import asyncpg
import pytest

from flowkeel.sdk import FlowkeelError
from tests.observability.scraping import ANY_PORT, metrics_address, scrape
from tests.support.cluster import FLOWKEEL, Cluster, clean_environment
from tests.support.core import core, flow
from tests.support.links import Link

LARGE = "x" * 100_000  # so that the log is read in pages
GATED = flow(core("pay", "identity", inputs={"text": LARGE}, next="gate"), core("gate", "approvalGate"))


async def flowkeel(cluster, *words):
    command = [*FLOWKEEL, *words, "--address", cluster.address]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 45}
    done = await asyncio.to_thread(subprocess.run, command, env=clean_environment(), **options)
    return done.returncode, " ".join(done.stdout.split())


async def test_corrupt_runs_are_shown_retried_and_ended_and_a_silent_database_is_named(postgres_url):
    address = urlsplit(postgres_url).netloc.rpartition("@")[2]
    with Link(address) as link, Cluster(postgres_url.replace(address, link.address)) as cluster:
        database = await asyncpg.connect(postgres_url)
        async with cluster.client() as client:
            await client.register(GATED)
            mended, lost = [(await client.start("main")).run_id for _ in range(2)]
            cluster.scheduler.kill()
            await database.execute("UPDATE flowkeel.log SET data = '!' || data WHERE first_record = 0")
            cluster.scheduler.command += ["--metrics", ANY_PORT]
            await asyncio.to_thread(cluster.scheduler.start)
            for run_id in (mended, lost):
                with pytest.raises(FlowkeelError, match="is corrupt") as refusal:
                    await client.pause(run_id)
                assert refusal.value.code == "flowkeel.run_set_aside"

            await scrape(metrics_address(cluster.scheduler), until=lambda found: found("runs_set_aside") == 2)
            assert cluster.scheduler.log.count("a run is set aside") == 2
            _, shown = await flowkeel(cluster, "runs", "show", lost)
            assert "Waits for operator it is set aside: the row of its log whose first_record is 0" in shown
            assert f"flowkeel runs cancel {lost} --keep-effects" in shown

            mend = "UPDATE flowkeel.log SET data = substr(data, 2) WHERE run_id = $1 AND first_record = 0"
            await database.execute(mend, mended)
            await database.close()
            status, retried = await flowkeel(cluster, "runs", "retry", mended, lost)
            assert (status, f"{mended} waiting-approval {lost} refused" in retried) == (2, True)
            status, ended = await flowkeel(cluster, "runs", "cancel", lost, "--keep-effects")
            assert (status, "It left nothing to undo." in ended) == (0, True)
            assert (await client.result(lost)).status == "cancelled"
            assert (await client.list_runs(attention="set-aside")).items == []

        link.silence()
        status, shown = await flowkeel(cluster, "runs", "show", mended)
        assert (status != 0, "the run waits for the database" in shown) == (True, True)
        link.heal()
