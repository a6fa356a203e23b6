"""The 3-step chain through each interface."""

import asyncio
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import aiohttp

from benchmarks import workflows
from benchmarks.wide.table import SECONDS, case, once_ms, rate_and_alone
from tests.support.cluster import FLOWKEEL, Process
from tests.support.servers import free_port


@case
async def blocking_client(rig):
    workload = workflows.chain(3)
    await rig.prepare(workload)

    def timings(client):
        until, taken = perf_counter() + SECONDS, []
        while (began := perf_counter()) < until:
            result = client.run(workload.workflow_id, workload.inputs)
            workload.check(result.status, result.compensation_status, result.outputs)
            taken.append(perf_counter() - began)
        return taken

    # This loop stands still meanwhile, as a program with no loop of its own has none to run.
    with rig.cluster.client(blocking=True) as client, ThreadPoolExecutor(256) as threads:
        lone_ms = statistics.median(timings(client)) * 1000
        runs = sum(map(len, threads.map(timings, [client] * 256)))
    yield "Blocking client, 256 threads", f"{runs / SECONDS:,.0f} runs/s; {lone_ms:.1f} ms alone"


@case
async def http(rig):
    workload, address = workflows.chain(3), f"127.0.0.1:{free_port()}"
    await rig.prepare(workload)
    body = {"workflowId": workload.workflow_id, "inputs": workload.inputs}

    async def wait():
        async with session.post("/host/flowkeel/runs", json=body | {"wait": True}) as response:
            result = (await response.json())["result"]
        workload.check(result["status"], result["compensationStatus"], result["outputs"])

    async def follow():
        async with session.post("/runs", json=body) as response:
            events_url = (await response.json())["eventsUrl"]
        async with session.get(events_url) as response:
            lines = (await response.text()).splitlines()
        events = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
        [last] = [event for event in events if event.get("type") == "run.completed"]
        workload.check("completed", "none", last["payload"]["outputs"])

    command = [*FLOWKEEL, "serve", "gateway", "--listen", address, "--scheduler", rig.cluster.address]
    connector = aiohttp.TCPConnector(limit=0)
    with Process("gateway", command, rig.cluster.directory):
        async with aiohttp.ClientSession(f"http://{address}", connector=connector) as session:
            yield "REST, one call that waits", await rate_and_alone(wait)
            yield "REST, a start and then SSE to the end", await rate_and_alone(follow)


@case
async def watchers(rig):
    workload = workflows.held_back()
    await rig.prepare(workload)
    for title, runs, each in (("100 watchers of one run", 1, 100), ("1,000 watchers of one run", 1, 1000),
                              ("1,000 watchers, a run each", 1000, 1)):  # fmt: skip
        run_ids = [
            (await rig.client.start(workload.workflow_id, workload.inputs)).run_id for _ in range(runs)
        ]
        ms = await _watch(rig.client, run_ids, each)
        yield title, f"{ms:,.0f} ms from signal to last event; {ms * 1000 / (runs * each):,.0f} µs a watcher"


async def _watch(client, run_ids, watchers_each):
    streams = [client.events(run_id) for run_id in run_ids for _ in range(watchers_each)]
    await asyncio.gather(*map(anext, streams))

    async def follow(stream):
        events = [event async for event in stream]
        if events[-1].type != "run.completed" or events[-1].sequence != len(events):
            raise AssertionError(f"a watcher saw {[event.type for event in events]}")

    signals = (client.signal(run_id, "go") for run_id in run_ids)
    return await once_ms(asyncio.gather(*map(follow, streams), *signals))
