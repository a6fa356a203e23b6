import os
import threading
from pathlib import Path
from typing import Annotated, Final

from typer import Argument, Option

from flowkeel.cli import exits
from flowkeel.cli.nodes import leave, load
from flowkeel.cli.options import HttpAllow, invalid, seconds
from flowkeel.cli.remote import ConnectionOptions
from flowkeel.cli.serving.options import LogLevel, MetricsListen, with_groups
from flowkeel.hosting.observing import run_observed
from flowkeel.hosting.process import log_as, run_on_fast_loop, tune_collector
from flowkeel.sdk import Worker

_CLOSING_S: Final = 3.0


@with_groups
def worker(
    *,
    files: Annotated[list[Path] | None, Argument(metavar="FILE.py", help="Files of @node functions.")] = None,
    http_allow: HttpAllow = None,
    capacity: Annotated[int, Option(metavar="N", min=1, help="The most tasks at once.")] = 256,
    drain_timeout: Annotated[str, Option(metavar="TIME", help="For running tasks, after SIGTERM.")] = "25s",
    log_level: Annotated[
        LogLevel, Option(case_sensitive=False, help="The least that is logged.")
    ] = LogLevel.INFO,
    metrics: MetricsListen = None,
    connection: ConnectionOptions,
) -> None:
    """Declare the files' node types and serve their tasks.

    It waits for an engine that is unreachable. On SIGTERM or Ctrl-C it takes no more tasks and finishes those
    that it has; a second signal leaves them to another worker.
    """
    if not files and not http_allow:
        raise invalid("expected a Python file of nodes, or --http-allow HOST, found neither")
    log_as("worker", log_level)
    serving = Worker(
        load(files, http_allow),
        capacity=capacity,
        drain_timeout_s=seconds(drain_timeout, "--drain-timeout"),
        **connection.settings(),
    )
    tune_collector()
    # Closing the loop waits for every task and thread that a node started, even one that never ends.
    status = exits.FAILED
    deadline = threading.Timer(_CLOSING_S, lambda: os._exit(status))

    async def serve() -> None:
        nonlocal status
        try:
            await run_observed(serving, metrics)
            status = exits.OK
        finally:
            deadline.start()

    try:
        run_on_fast_loop(serve())
    finally:
        deadline.cancel()
    leave(status)
