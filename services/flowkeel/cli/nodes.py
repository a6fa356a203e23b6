"""The node types that `--nodes` and `--http-allow` name, and how a process that served them exits."""

import os
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from time import monotonic
from typing import Final, NoReturn

import typer

from flowkeel.sdk import Node, load_nodes

_IDLE_THREADS_END_S: Final = 0.5


def load(files: Iterable[Path] | None, http_allow: Sequence[str] | None = None) -> list[Node[..., object]]:
    with redirect_stdout(sys.stderr):  # what a file prints as it loads must not spoil --json
        nodes = [node for file in dict.fromkeys(files or ()) for node in load_nodes(file)]
    if http_allow:
        from flowkeel.sdk.http import http_node

        nodes.append(http_node(http_allow))
    return nodes


def leave(status: int) -> NoReturn:
    """Nothing can interrupt a `def` node that was given up on, and Python's own exit would wait for it."""
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("flowkeel-node")]
    deadline = monotonic() + _IDLE_THREADS_END_S
    for thread in threads:
        thread.join(max(deadline - monotonic(), 0))
    if any(thread.is_alive() for thread in threads):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    raise typer.Exit(status)
