"""Collects one document's issues by field. Lines are looked up afterwards, and only if there are any."""

import json
import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Final

from msgspec import Struct

from flowkeel.model.errors import FlowkeelError, Issue

Place = tuple[str | int, ...]

MAX_ISSUES: Final = 1000
_MAX_COMPARISONS: Final = 300_000  # keeps "did you mean" from costing issues times names
_MAX_NAME: Final = 128
_BARE_KEY: Final = re.compile(r"[A-Za-z_$][A-Za-z0-9_-]{0,127}")
_OWN_CODES: Final = ("capability_required", "payload_too_large")


class Finding(Struct):
    kind: str
    place: Place
    message: str
    hint: str | None = None
    also: Place | None = None  # an earlier field that this one clashes with
    at_key: bool = False  # the field's name is at fault, not its value
    position: tuple[int, int] | None = None


class Report:
    def __init__(self, *, stored: bool = False) -> None:
        self.stored = stored  # the document is a registered version, perhaps from an earlier release
        self.findings: list[Finding] = []
        self.deferred: dict[str, Place] = {}  # each check that was not made, and where it first applies
        self._unreadable: set[Place] = set()
        self._comparisons_left = _MAX_COMPARISONS

    @property
    def full(self) -> bool:
        return len(self.findings) >= MAX_ISSUES

    def add(
        self,
        kind: str,
        place: Place,
        message: str,
        hint: str | None = None,
        *,
        also: Place | None = None,
        at_key: bool = False,
    ) -> None:
        if not self.full and not self.is_unreadable(place):
            self.findings.append(Finding(kind, place, message, hint, also, at_key))

    def refuse_new(
        self, kind: str, place: Place, message: str, hint: str | None = None, *, at_key: bool = False
    ) -> None:
        """Report a fault that stops a registration. A version that is already stored still starts."""
        if not self.stored:
            self.add(kind, place, message, hint, at_key=at_key)

    def ignored(self, place: Place, reason: str, hint: str | None) -> None:
        self.refuse_new("invalid_field", place, f"{reason}, so it would have no effect", hint, at_key=True)

    def unreadable(self, place: Place, message: str, hint: str | None = None) -> None:
        """Report a field with the wrong shape. Whatever follows from that, at or below it, is left out."""
        self.add("invalid_field", place, message, hint)
        self.pass_over(place)

    def pass_over(self, place: Place) -> None:
        if not self.full:
            self._unreadable.add(place)

    def is_unreadable(self, place: Place) -> bool:
        return bool(self._unreadable) and any(
            place[:end] in self._unreadable for end in range(len(place) + 1)
        )

    def unique(self, names: Iterable[str], collection: str, key: str) -> dict[str, int]:
        """Where each name first stands in a top-level list. Blank ones are passed over."""
        first: dict[str, int] = {}
        for number, name in enumerate(names):
            if name and first.setdefault(name, number) != number:
                message = f"expected each {key} once, found {quoted(name)} again"
                self.add(
                    "duplicate_id", (collection, number, key), message, also=(collection, first[name], key)
                )
        return first

    def defer(self, place: Place, message: str) -> None:
        self.deferred.setdefault(message, place)

    def suggest(self, name: object, known: Collection[str]) -> str | None:
        if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME:
            return None
        comparisons = len(known) * max(len(name), 8)  # of one character with one name
        if comparisons > self._comparisons_left:
            return None
        self._comparisons_left -= comparisons
        by_folded = {candidate.lower(): candidate for candidate in sorted(known)}
        closest = get_close_matches(name.lower(), by_folded, n=1)
        return f"did you mean {quoted(by_folded[closest[0]])}?" if closest else None


def quoted(name: str) -> str:
    """A name from a definition, made short and free of control characters."""
    shown = name if len(name) <= _MAX_NAME else name[:_MAX_NAME] + "..."
    return json.dumps(shown, ensure_ascii=not shown.isprintable())


def path_text(place: Place) -> str:
    return "".join(map(_step_text, place)).removeprefix(".")


def _step_text(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if _BARE_KEY.fullmatch(step) else f"[{quoted(step)}]"


def refusal(what: str, issues: list[Issue]) -> FlowkeelError:
    """One error for all of `issues`. Its message gives the first, for callers that show nothing else."""
    first = issues[0]
    alike = first.kind in _OWN_CODES and all(issue.kind == first.kind for issue in issues)
    where = f"{first.path}: " if first.path else ""
    more = f" (and {len(issues) - 1} more)" if len(issues) > 1 else ""
    code = first.kind if alike else "validation_error"
    return FlowkeelError(code, f"{what}: {where}{first.message}{more}", issues=issues)
