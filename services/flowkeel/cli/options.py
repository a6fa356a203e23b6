"""Arguments and options that several commands share, and the reading of their values."""

import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Final

from typer import Argument, Option

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import DEFAULT_LIMITS, exceeded
from flowkeel.model.values import Json, JsonObject, admit

Files = Annotated[list[Path], Argument(metavar="FILE", help="Definitions, in YAML or JSON.")]
Nodes = Annotated[
    list[Path] | None, Option("--nodes", metavar="FILE.py", help="A file of @node functions. Repeatable.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Mermaid = Annotated[bool, Option("--mermaid", help="Print a Mermaid flowchart.")]
Inputs = Annotated[
    str | None, Option("--input", metavar="JSON", help="The run's inputs: an object, @FILE, or - for stdin.")
]
HttpAllow = Annotated[
    list[str] | None,
    Option("--http-allow", metavar="HOST", help="Serve core.http, for this host only. Repeatable."),
]
RunId = Annotated[str, Argument(metavar="RUN", help="A run id, such as default/r0195...")]
WorkflowId = Annotated[str, Argument(metavar="WORKFLOW", help="A workflow's id.")]
OfWorkflow = Annotated[str | None, Option("--workflow", metavar="ID", help="Only this workflow's.")]
Limit = Annotated[int, Option("--limit", metavar="N", min=0, help="The most to list; 0 for all.")]
Reason = Annotated[str, Option("--reason", metavar="TEXT", help="Recorded in the run's log.")]
IdempotencyKey = Annotated[
    str | None, Option("--idempotency-key", metavar="KEY", help="A repeat with this key gets the same run.")
]
Every = Annotated[bool, Option("--all", help="List every node and entry, however many, and whole outputs.")]
InterruptId = Annotated[
    str | None, Option("--interrupt", metavar="ID", help="Which question, when several are open.")
]
Wait = Annotated[bool, Option("--wait", help="Follow the run to its end, and exit with its status.")]

_SPAN: Final = re.compile(r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h|d)")
_SECONDS: Final = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def invalid(message: str) -> FlowkeelError:
    return FlowkeelError("validation_error", message)


def read_text(path: Path, limit_name: str) -> str:
    """Reads no more than the limit, however large the file is. `-` is standard input."""
    limit = getattr(DEFAULT_LIMITS, limit_name)
    if str(path) == "-":
        data = sys.stdin.buffer.read(limit + 1)
    else:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    if len(data) > limit:
        raise exceeded(str(path), limit_name, limit)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise invalid(f"{path}: expected UTF-8 text, found another byte at offset {error.start}") from None


def json_value(given: str, option: str) -> Json:
    if given == "-" or given.startswith("@"):
        given = read_text(Path(given.removeprefix("@")), "value_bytes")
    return admit(given, option, DEFAULT_LIMITS)


def json_object(given: str | None, option: str) -> JsonObject | None:
    if given is None:
        return None
    value = json_value(given, option)
    if not isinstance(value, dict):
        raise invalid(f'{option}: expected a JSON object, such as {{"name": "value"}}, found another value')
    return value


def seconds(given: str, option: str) -> float:
    found = _SPAN.fullmatch(given)
    if not found:
        raise invalid(f"{option}: expected a duration such as 500ms, 30s, 15m, 2h or 7d, found {given!r}")
    return float(found[1]) * _SECONDS[found[2]]


def instant(given: str | None, option: str) -> datetime | None:
    """An ISO 8601 time, in UTC unless it has an offset, or a duration before now."""
    if given is None:
        return None
    try:
        if _SPAN.fullmatch(given):
            return datetime.now(UTC) - timedelta(seconds=seconds(given, option))
        time = datetime.fromisoformat(given)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        expected = "a time such as 2030-01-31T09:00Z, or an age such as 15m, 2h or 7d"
        raise invalid(f"{option}: expected {expected}, found {given!r}") from None
