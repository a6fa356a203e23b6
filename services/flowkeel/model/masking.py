"""Hides known secrets wherever a value or a text repeats them."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Final

from flowkeel.model.values import ABSENT, Json, JsonObject, to_text

MASK: Final = "[REDACTED]"

_CUT_MARK: Final = "…"
_TELLING_CHARACTERS: Final = 4  # fewer at the end of a text are as likely to be chance
_AUTHORIZATION: Final = re.compile(r"(?:bearer|basic|token) (\S{6,})", re.IGNORECASE)


def scalars_of(value: Json) -> Iterator[str | int | float]:
    """The strings and numbers in a value, at any depth."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending.extend(value.values() if isinstance(value, dict) else value)
        elif value is not None and value is not ABSENT and not isinstance(value, bool):
            yield value


class Secrets:
    """The strings and numbers inside some sensitive values.

    Null, booleans, empty text and a secret object's keys are not looked for: they occur everywhere.
    """

    __slots__ = ("_numbers", "_texts")

    def __init__(self, values: Iterable[Json] = ()) -> None:
        self._texts: set[str] = set()
        self._numbers: set[Json] = set()
        for value in scalars_of(list(values)):
            if isinstance(value, str):
                self._add_text(value)
                if header := _AUTHORIZATION.fullmatch(value):
                    self._add_text(header[1])
            else:
                self._numbers.add(value)
                self._texts.add(to_text(value))
        self._texts.discard("")

    def _add_text(self, text: str) -> None:
        """Errors and logs tend to quote a value, which changes its escapes."""
        self._texts.update((text, to_text(text)[1:-1], json.dumps(text)[1:-1], repr(text)[1:-1]))

    def __bool__(self) -> bool:
        return bool(self._texts)

    def scrub(self, value: Json) -> Json:
        """`value` with every secret masked, in keys too. The original is left as it is."""
        if not self._texts:
            return value
        if isinstance(value, str):
            return self.scrub_text(value)
        if isinstance(value, list):
            return [self.scrub(item) for item in value]
        if isinstance(value, dict):
            return self._scrub_object(value)
        return MASK if not isinstance(value, bool) and value in self._numbers else value

    def scrub_text(self, text: str) -> str:
        if text in self._texts:
            return MASK
        # All are located before any is replaced, so that overlapping secrets leave no part showing.
        spans = []
        for secret in self._texts:
            start = text.find(secret)
            while start >= 0:
                end = start + len(secret)
                spans.append((start, end))
                start = text.find(secret, end)
        if not spans:
            return text
        pieces: list[str] = []
        position = 0
        for start, end in sorted(spans):
            if start > position or not pieces:
                pieces += text[position:start], MASK
            position = max(position, end)
        return "".join(pieces) + text[position:]

    def scrub_message(self, text: str) -> str:
        """A worker shortens a long message, and may cut it in the middle of a secret."""
        if not text.endswith(_CUT_MARK):
            return self.scrub_text(text)
        kept = text.removesuffix(_CUT_MARK)
        start = min((_start_of_cut(secret, kept) for secret in self._texts), default=len(kept))
        return self.scrub_text(kept[:start]) + (MASK if start < len(kept) else "") + _CUT_MARK

    def _scrub_object(self, value: JsonObject) -> JsonObject:
        scrubbed: JsonObject = {}
        for number, (key, member) in enumerate(value.items()):
            shown = self.scrub_text(key)
            while shown != key and (shown in scrubbed or shown in value):
                shown += f"#{number}"  # two keys that mask alike must not lose a member
            scrubbed[shown] = self.scrub(member)
        return scrubbed


def _start_of_cut(secret: str, text: str) -> int:
    """Where `text` ends in the beginning of `secret`, or else its length."""
    opening = secret[:_TELLING_CHARACTERS]
    start = text.find(opening, max(0, len(text) - len(secret)))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(opening, start + 1)
    return len(text) if start < 0 else start
