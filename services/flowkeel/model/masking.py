"""Finds sensitive values in whatever repeats them, and tells an echo from a mere resemblance.

The shorter a secret, the more often it occurs by chance, so the more it must stand apart to count.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Final

from msgspec import Struct, field

from flowkeel.model.values import ABSENT, Json, JsonObject, native, to_text

MASK: Final = "[REDACTED]"
CUT_MARK: Final = "…"

Secret = tuple[str, str]  # its text, and the name that it has in an object, if any

_TELLING_CHARACTERS: Final = 4  # fewer at the end of a text are as likely to be chance
_LONG: Final = 6
_LONG_NUMBER: Final = 12
_TINY: Final = 2
_AUTHORIZATION: Final = re.compile(r"(?:bearer|basic|token) (\S{6,})", re.IGNORECASE)
# Such as the 2030 in a date, or the 412 in `pay_412`.
_JOINED_BEFORE: Final = re.compile(r"(?:\w|\w-|\d[.,:/])\Z")
_JOINED_AFTER: Final = re.compile(r"\w|-\w|[.,:/]\d")


def scalars_of(value: Json) -> Iterator[str | int | float]:
    """The strings and numbers in a value, at any depth."""
    return (scalar for scalar, _ in _named_scalars(value))


def _named_scalars(value: Json) -> Iterator[tuple[Json, str]]:
    pending = [(value, "")]
    while pending:
        value, name = pending.pop()
        if isinstance(value, dict):
            pending += ((member, key) for key, member in value.items())
        elif isinstance(value, list):
            pending += ((item, name) for item in value)
        elif value is not None and value is not ABSENT and not isinstance(value, bool):
            yield value, name


def _spellings(scalar: Json) -> set[str]:
    if not isinstance(scalar, str):
        return {to_text(scalar), to_text(native(scalar))}
    # Errors and logs tend to quote a value, which changes its escapes.
    texts = {scalar, to_text(scalar)[1:-1], json.dumps(scalar)[1:-1], repr(scalar)[1:-1]}
    return texts | _spellings(header[1]) if (header := _AUTHORIZATION.fullmatch(scalar)) else texts


class Secrets:
    """The strings and numbers inside some sensitive values.

    Null, booleans, empty text and a secret object's keys are not looked for: they occur everywhere.
    """

    __slots__ = ("_by_opening", "_names")

    def __init__(self, values: Iterable[Json] = ()) -> None:
        self._names: dict[str, set[str]] = {}
        self._by_opening: dict[str, list[str]] = {}
        self.add(_named_scalars(list(values)))

    def add(self, secrets: Iterable[tuple[Json, str]]) -> None:
        for scalar, name in secrets:
            for text in filter(None, _spellings(scalar)):
                if text not in self._names:
                    self._names[text] = set()
                    self._by_opening.setdefault(text[:_LONG], []).append(text)
                self._names[text].add(name.lower())

    def __bool__(self) -> bool:
        return bool(self._names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secrets) and self._names == other._names

    def __contains__(self, secret: Secret) -> bool:
        return secret[1] in self._names.get(secret[0], ())

    def scrub(self, value: Json) -> Json:
        """`value` with every secret masked, in keys too. The original is left as it is."""
        return _Search(self).value(value, "") if self._names else value

    def scrub_text(self, text: str) -> str:
        return _Search(self).text(text, "")

    def scrub_message(self, text: str) -> str:
        """A worker shortens a long message, and may cut it in the middle of a secret."""
        if cut := self.cut_short_in(text):
            return self.scrub_text(text.removesuffix(cut + CUT_MARK)) + MASK + CUT_MARK
        return self.scrub_text(text)

    def cut_short_in(self, text: str) -> str:
        """The beginning of a secret with which a shortened message ends, if any."""
        if not text.endswith(CUT_MARK):
            return ""
        kept = text.removesuffix(CUT_MARK)
        return kept[min((_start_of_cut(secret, kept) for secret in self._names), default=len(kept)) :]

    def echoed_in(self, value: Json) -> list[Secret]:
        search = _Search(self)
        search.value(value, "")
        return sorted((text, name) for text in search.found for name in self._names[text])

    def candidates(self, text: str) -> Iterator[tuple[int, str]]:
        """Each place where a secret's characters occur."""
        if len(self._names) * (100 + len(text)) < 500 * len(text):
            for secret in self._names:
                start = text.find(secret)
                while start >= 0:
                    yield start, secret
                    start = text.find(secret, start + (len(secret) if len(secret) >= _LONG else 1))
            return
        # A large map may have a secret for each item, and then the text is the shorter thing to walk.
        for start in range(len(text)):
            for end in range(start + 1, min(start + _LONG, len(text)) + 1):
                for secret in self._by_opening.get(text[start:end], ()):
                    if text.startswith(secret, start):
                        yield start, secret

    def names_of(self, text: str) -> set[str]:
        return self._names.get(text) or set()


class _Search(Struct):
    secrets: Secrets
    found: set[str] = field(default_factory=set)

    def value(self, value: Json, key: str) -> Json:
        if isinstance(value, str):
            return self.text(value, key)
        if isinstance(value, list):
            return [self.value(item, key) for item in value]
        if isinstance(value, dict):
            return self._object(value)
        is_number = value is not None and not isinstance(value, bool)
        return MASK if is_number and any(self._is_secret(text, key) for text in _spellings(value)) else value

    def _is_secret(self, text: str, key: str) -> bool:
        """Whether a whole value is. A month of 12 is an echo only under a key such as `month`."""
        names = self.secrets.names_of(text)
        if names and (len(text) > _TINY or any(name in key.lower() for name in names)):
            self.found.add(text)
            return True
        return False

    def text(self, text: str, key: str) -> str:
        if self._is_secret(text, key):
            return MASK
        # All are located before any is replaced, so that overlapping secrets leave no part showing.
        spans = []
        for start, secret in self.secrets.candidates(text):
            if _stands_apart(secret, self.secrets.names_of(secret), text, start):
                self.found.add(secret)
                spans.append((start, start + len(secret)))
        pieces: list[str] = []
        position = 0
        for start, end in sorted(spans):
            if start > position or not pieces:
                pieces += text[position:start], MASK
            position = max(position, end)
        return "".join(pieces) + text[position:]

    def _object(self, value: JsonObject) -> JsonObject:
        scrubbed: JsonObject = {}
        for number, (key, member) in enumerate(value.items()):
            shown = self.text(key, "")
            while shown != key and (shown in scrubbed or shown in value):
                shown += f"#{number}"  # two keys that mask alike must not lose a member
            scrubbed[shown] = self.value(member, key)
        return scrubbed


def _stands_apart(secret: str, names: set[str], text: str, start: int) -> bool:
    end = start + len(secret)
    if not secret.isdigit():
        if len(secret) >= (_TELLING_CHARACTERS if "" in names else _LONG):
            return True
    elif len(secret) >= _LONG:
        in_longer_number = text[max(0, start - 1) : start].isdigit() or text[end : end + 1].isdigit()
        return len(secret) >= _LONG_NUMBER or not in_longer_number
    if _JOINED_BEFORE.search(text, max(0, start - 2), start) or _JOINED_AFTER.match(text, end):
        return False
    lead = text[max(0, start - 64) : start].lower().rstrip(" \t:=\"'\\")
    return len(secret) > _TINY or any(lead.endswith(name) for name in names)


def _start_of_cut(secret: str, text: str) -> int:
    """Where `text` ends in the beginning of `secret`, or else its length."""
    opening = secret[:_TELLING_CHARACTERS]
    start = text.find(opening, max(0, len(text) - len(secret))) if len(opening) > _TINY else -1
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(opening, start + 1)
    return len(text) if start < 0 else start
