"""How long the command line takes to start."""

import asyncio
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import measure, workflows
from benchmarks.rig import NODES
from benchmarks.wide.table import case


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
