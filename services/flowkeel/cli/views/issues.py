"""Faults in a definition, as a compiler shows them: where, the offending text, and a likely fix."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Final

from flowkeel.cli.terminal import Line, width_of
from flowkeel.model.errors import Issue

_SHOWN: Final = 100  # characters of a line; minified JSON is all one line
_TOKEN: Final = re.compile(r'"(?:[^"\\]|\\.)*"|\'[^\']*\'|[\w./-]+|.?')
_BREAK: Final = re.compile(r"\r\n|\r|\n")


def error_line(code: str, message: str) -> Line:
    return [(f"error[{code}]" if code else "error", "bold red"), (f": {message}", "bold")]


def source_lines(text: str) -> list[str]:
    return _BREAK.split(text.removeprefix("\ufeff"))


def issue_lines(issue: Issue, source: Sequence[str]) -> list[Line]:
    lines = [error_line(issue.kind, issue.message)]
    margin = " " * len(str(issue.line or 0))
    place = ":".join(str(part) for part in (issue.document, issue.line, issue.column) if part)
    if place or issue.path:
        at = f" at {issue.path}" if place and issue.path else issue.path
        lines.append([(f"{margin}--> ", "blue"), place, (at, "dim")])
    if issue.line and issue.line <= len(source):
        before, token, after = _split(source[issue.line - 1].replace("\t", " "), issue.column)
        lines.append([(f"{issue.line} | ", "blue"), before, token, after])
        carets = "^" * max(width_of(token), 1)
        lines.append([(f"{margin} | ", "blue"), " " * width_of(before), (carets, "bold red")])
    if issue.hint:
        lines.append([(f"{margin} = ", "blue"), ("help", "bold"), f": {issue.hint}"])
    return lines


def _split(text: str, column: int | None) -> tuple[str, str, str]:
    """The text before the fault, the token at it, and the text after, each cut to fit a screen."""
    start = column - 1 if column else len(text) - len(text.lstrip())
    before, rest = text[:start], text[start : start + _SHOWN + 1]
    if len(before) > _SHOWN:
        before = "…" + before[-_SHOWN // 3 :]
    if len(rest) > _SHOWN:
        rest = rest[: _SHOWN // 2] + "…"
    found = _TOKEN.match(rest)
    end = found.end() if found else 0
    return before, rest[:end], rest[end:]


def issues_json(issues: Iterable[Issue]) -> list[dict[str, Any]]:
    """Every key is always there, null when unknown."""
    return [{name: getattr(issue, name) for name in issue.__struct_fields__} for issue in issues]
