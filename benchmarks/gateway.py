"""Measure three-step runs that are started and awaited over HTTP, and print one line of JSON."""

import argparse
import json

import aiohttp

from benchmarks import headline, measure, rig, workflows
from tests.support.cluster import FLOWKEEL, Process
from tests.support.servers import free_port


async def measure_once(seconds):
    workload, address = workflows.chain(3), f"127.0.0.1:{free_port()}"
    body = {"workflowId": workload.workflow_id, "inputs": workload.inputs, "wait": True}
    async with (
        rig.deployed() as deployment,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
    ):

        async def run():
            async with http.post(f"http://{address}/host/flowkeel/runs", json=body) as response:
                result = (await response.json())["result"]
            workload.check(result["status"], result["compensationStatus"], result["outputs"])

        await deployment.prepare(workload)
        cluster = deployment.cluster
        command = [*FLOWKEEL, "serve", "gateway", "--listen", address, "--scheduler", cluster.address]
        with Process("gateway", command, cluster.directory) as gateway:
            cluster.workers.append(gateway)  # so that its CPU time is counted under its name
            figures = await measure.latency(run) | await headline.throughput(deployment, run, 256, seconds, 3)
        await deployment.check_published()
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10)
    print(json.dumps(rig.run(measure_once(parser.parse_args().seconds))))
