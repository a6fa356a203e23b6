"""All printing. Text reaches Rich only as segments, so none of it is read as markup or as an escape."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Final

import msgspec
import typer
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from flowkeel.model.values import Json, encode

Span = str | tuple[str, str]  # text, or text and its style
Line = str | list[Span]

# Controls, line separators, the overrides that reorder text, and bytes that were not UTF-8.
_BEYOND_ASCII: Final = "\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_UNSAFE: Final = re.compile(f"[\x00-\x1f\ud800-\udfff{_BEYOND_ASCII}]")
_UNSAFE_IN_JSON: Final = re.compile(f"[{_BEYOND_ASCII}]")
_WIDEST_COLUMN: Final = 72  # one long cell must not push every other row off the screen


def visible(text: str) -> str:
    """The text, with whatever a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def segments(line: Line) -> Iterator[Segment]:
    for span in [line] if isinstance(line, str) else line:
        text, style = (span, "") if isinstance(span, str) else span
        yield Segment(visible(text), Style.parse(style) if style else None)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def console(file: IO[str]) -> Console:
    return _Console(file=file, markup=False, emoji=False, highlight=False)


def _print(file: IO[str], lines: Iterable[Line]) -> None:
    parts = [segment for line in lines for segment in (*segments(line), Segment.line())]
    console(file).print(Segments(parts), crop=False)


def say(*lines: Line) -> None:
    """A command's result, on standard output."""
    _print(sys.stdout, lines)


def tell(*lines: Line) -> None:
    """A remark about the result, on standard error."""
    _print(sys.stderr, lines)


def say_json(value: Json) -> None:
    """Indented for a person, on one line for a program."""
    data = encode(value)
    say_encoded([msgspec.json.format(data) if sys.stdout.isatty() else data], sys.stdout)


def say_encoded(documents: Iterable[bytes], file: IO[str]) -> None:
    text = b"".join(document + b"\n" for document in documents).decode()
    safe = _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    typer.echo(safe.encode(), file, nl=False)  # JSON is UTF-8, whatever the locale


def discard_output(file: IO[str] | None = None) -> None:
    """Call this once the pipe's reader has gone, so that later writes and the last flush raise nothing."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), (file or sys.stdout).fileno())


def width_of(span: Span) -> int:
    return cell_len(visible(span if isinstance(span, str) else span[0]))


def columns(rows: Iterable[Sequence[Span]], header: Sequence[str] = (), indent: str = "") -> list[Line]:
    """Aligned rows that are never wrapped or cut, so that ids can be copied. Empty columns are dropped."""
    table = list(rows)
    used = [index for index, cells in enumerate(zip(*table, strict=True)) if any(map(width_of, cells))]
    if header and table:
        table.insert(0, [(title.upper(), "dim") for title in header])
    sizes = [[width_of(row[index]) for index in used] for row in table]
    widths = [min(max(column), _WIDEST_COLUMN) for column in zip(*sizes, strict=True)]
    lines: list[Line] = []
    for row, row_sizes in zip(table, sizes, strict=True):
        line: list[Span] = []
        gap = indent
        for index, size, width in zip(used, row_sizes, widths, strict=True):
            if size:
                line += (gap, row[index])
                gap = ""
            gap += " " * (max(width - size, 0) + 2)
        lines.append(line)
    return lines


def shell(*words: object) -> str:
    """A command that can be pasted into a shell, whatever its arguments hold."""
    return " ".join(map(_quoted, map(str, words)))


def _quoted(word: str) -> str:
    if not _UNSAFE.search(word):
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
