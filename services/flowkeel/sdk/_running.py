"""Which task the current code runs for, so that a node's own log lines can say so."""

from collections.abc import MutableMapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Final

if TYPE_CHECKING:
    from flowkeel.v1.worker_pb2 import Task

running_task: Final["ContextVar[Task | None]"] = ContextVar("running_task", default=None)


def add_running_task(_logger: Any, _level: str, line: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    """A structlog processor."""
    if task := running_task.get():
        line.setdefault("run_id", task.run_id)
        line.setdefault("node_id", task.node_id)
    return line
