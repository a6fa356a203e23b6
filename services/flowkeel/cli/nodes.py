"""The node types that `--nodes` and `--http-allow` name."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from flowkeel.sdk import Node, load_nodes


def load(files: Iterable[Path] | None, http_allow: Sequence[str] | None = None) -> list[Node[..., object]]:
    with redirect_stdout(sys.stderr):  # what a file prints as it loads must not spoil --json
        nodes = [node for file in dict.fromkeys(files or ()) for node in load_nodes(file)]
    if http_allow:
        from flowkeel.sdk.http import http_node

        nodes.append(http_node(http_allow))
    return nodes
