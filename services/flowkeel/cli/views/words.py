"""How states, moments and values are worded, the same in every command."""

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
    ("-", "dim"): ("skipped", "released", "dismissed"),
}
_LOOK: Final = {word: look for look, words in _LOOKS.items() for word in words}


def state(word: str) -> Span:
    return word, _LOOK.get(word, ("", "dim"))[1]


def mark(word: str) -> Span:
    return _LOOK.get(word, ("·", "dim"))


def moment(time: datetime | None, timespec: str = "seconds") -> str:
    """RFC 3339 in UTC, which `--since` and `--before` take back."""
    return time.astimezone(UTC).isoformat(timespec=timespec).replace("+00:00", "Z") if time else ""


def value_text(value: Json) -> str:
    return "" if value is None or value == {} else to_text(value)


def facts(named: Mapping[str, str | None], indent: str = "") -> list[Line]:
    """A line for each name that has a value."""
    return columns(([(name, "dim"), text] for name, text in named.items() if text), indent=indent)
