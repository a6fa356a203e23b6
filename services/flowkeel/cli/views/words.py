"""How states, counts, times and values are worded, the same in every command."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Final

from flowkeel.cli.terminal import Line, Span, columns
from flowkeel.model.values import Json, to_text

_LOOKS: Final = {
    ("✓", "green"): ("completed", "undone", "succeeded", "allowed", "active"),
    ("✗", "red"): ("failed", "refused", "revoked"),
    ("●", "cyan"): ("running", "undoing", "claimed"),
    ("◐", "yellow"): (
        *("waiting", "waiting-approval", "waiting-input", "waiting-external", "awaiting-approval"),
        *("retrying", "paused", "cancelling"),
    ),
    ("!", "bold yellow"): ("held", "manual", "partial", "irreversible", "escaped"),
    ("⊘", "magenta"): ("cancelled", "terminated"),
    ("-", "dim"): ("skipped", "released"),
}
_LOOK: Final = {word: look for look, words in _LOOKS.items() for word in words}
_UNITS: Final = ((86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s"))


def state(word: str) -> Span:
    return word, _LOOK.get(word, ("", "dim"))[1]


def mark(word: str) -> Span:
    return _LOOK.get(word, ("·", "dim"))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(ms: int) -> str:
    for size, unit in _UNITS:
        if ms >= size:
            return f"{round(ms / size, 1):g} {unit}"
    return f"{ms} ms"


def elapsed(start: datetime | None, end: datetime | None) -> str:
    return duration(round((end - start).total_seconds() * 1000)) if start and end else ""


def moment(time: datetime | None, timespec: str = "seconds") -> str:
    """RFC 3339 in UTC, which `--since` and `--before` take back."""
    return time.astimezone(UTC).isoformat(timespec=timespec).replace("+00:00", "Z") if time else ""


def value_text(value: Json) -> str:
    return "" if value is None or value == {} else to_text(value)


def facts(named: Mapping[str, str | None], indent: str = "") -> list[Line]:
    """Those that have a value, one a line."""
    return columns(([(name, "dim"), text] for name, text in named.items() if text), indent=indent)


def clipped(text: str, most: int = 300) -> str:
    """Says how much is left out, so that a cut number is never taken for a whole one."""
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"
