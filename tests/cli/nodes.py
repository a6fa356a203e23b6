"""The node types that the command line's tests run."""

import time
from pathlib import Path

from flowkeel.sdk import NodeError, TaskContext, node


@node("t.echo")
def echo(value: object = None) -> dict:
    """Give the value back."""
    print("a node's own print")
    return {"value": value}


@node("t.refuse")
def refuse(message: str = "no") -> None:
    raise NodeError("refused", message, retryable=False)


@node("t.needs_file")
def needs_file(path: str) -> None:
    if not Path(path).exists():
        raise NodeError("not_yet", "the file is missing", retryable=False)


@node("t.note")
def note(task: TaskContext, path: str) -> None:
    with Path(path).open("a") as file:
        print(task.effect_id, file=file)


@node("t.await_file")
def await_file(path: str) -> None:
    print("awaiting the file", flush=True)
    while not Path(path).exists():
        time.sleep(0.01)
