"""How long a developer waits: for the command line to start, and for a test in the sandbox."""

import asyncio
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import measure, workflows
from benchmarks.rig import NODES
from benchmarks.wide.table import case, once_ms
from flowkeel.sdk.testing import Sandbox
from tests.kit import shop


@case
async def command_line(rig):
    definition = rig.cluster.directory / "chain.json"
    definition.write_text(json.dumps(workflows.chain(3).definitions[0]))
    for title, arguments in (
        ("--help", ["--help"]),
        ("validate", ["validate", definition]),
        ("run", ["run", definition, "--nodes", NODES, "--input", '{"x": 0}']),
        ("runs list", ["runs", "list", "--address", rig.cluster.address]),
    ):
        command = [Path(sys.executable).with_name("flowkeel"), *arguments]
        call = partial(subprocess.run, command, check=True, capture_output=True, cwd=rig.cluster.directory)
        yield f"`flowkeel {title}`", f"{await measure.median_ms(partial(asyncio.to_thread, call)):.0f} ms"


@case
async def sandbox(_):
    def saga():
        with Sandbox() as flowkeel:
            flowkeel.register(shop.TRIAL, nodes=shop)
            flowkeel.fail("ship")
            run = flowkeel.run("flow")
            assert (run.status, run.elapsed.days, run.undone) == ("failed", 30, ["charge"])

    test = partial(asyncio.to_thread, saga)
    first_ms, later_ms = await once_ms(test()), await measure.median_ms(test, count=25)
    yield "A test of a saga with a 30-day wait", f"{later_ms:.0f} ms; {first_ms:.0f} ms for a process's first"
