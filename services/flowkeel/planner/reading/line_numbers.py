"""Finds where each field stands in a document's text. This second pass is made only to explain issues."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Final, Literal, NamedTuple

from flowkeel.planner.report import Place

Position = tuple[int, int]  # line and column, from 1
Token = tuple[Literal["object", "list", "end", "scalar"], str, Position]

_JSON_TOKEN: Final = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\]\n]|[^\s,:{}\[\]"]+')


class Field(NamedTuple):
    place: Place
    key: Position  # of the value itself, for an item of a list
    value: Position
    repeats: Position | None  # the same key, earlier in the same object


class _Container:
    def __init__(self, place: Place, *, is_list: bool) -> None:
        self.place = place
        self.is_list = is_list
        self.items = 0
        self.keys: dict[str, Position] = {}
        self.key: tuple[str, Position] | None = None


def json_tokens(text: str) -> Iterator[Token]:
    """`text` is known to be valid JSON."""
    line, line_start = 1, 0
    for found in _JSON_TOKEN.finditer(text):
        word = found[0]
        position = (line, found.start() - line_start + 1)
        if word == "\n":
            line, line_start = line + 1, found.end()
        elif word in "{[":
            yield "object" if word == "{" else "list", "", position
        elif word in "}]":
            yield "end", "", position
        else:
            yield "scalar", json.loads(word) if "\\" in word else word[1:-1], position


def json_word_position(text: str, word: str) -> Position | None:
    """Where `word` first stands outside a string."""
    found = next((found for found in _JSON_TOKEN.finditer(text) if found[0] == word), None)
    return position_at(text, found.start()) if found else None


def fields_of(tokens: Iterable[Token]) -> Iterator[Field]:
    open_containers: list[_Container] = []
    for kind, text, position in tokens:
        if kind == "end":
            open_containers.pop()
            continue
        parent = open_containers[-1] if open_containers else None
        if parent is None:
            field = Field((), position, position, None)
        elif parent.is_list:
            field = Field((*parent.place, parent.items), position, position, None)
            parent.items += 1
        elif parent.key is None:
            parent.key = (text, position)
            continue
        else:
            name, key_position = parent.key
            field = Field((*parent.place, name), key_position, position, parent.keys.get(name))
            parent.keys.setdefault(name, key_position)
            parent.key = None
        yield field
        if kind != "scalar":
            open_containers.append(_Container(field.place, is_list=kind == "list"))


def locate(places: Iterable[Place], tokens: Iterable[Token]) -> dict[Place, Field]:
    """Each place's field. A missing one is given the name of the nearest field around it."""
    asked = set(places)
    wanted = {place[:end] for place in asked for end in range(len(place) + 1)}
    found: dict[Place, Field] = {}
    for field in fields_of(tokens):
        if field.place in wanted:
            found[field.place] = field if field.place else found.get((), field)
    for place in asked - found.keys():
        around = next(
            (found[place[:end]] for end in reversed(range(len(place))) if place[:end] in found), None
        )
        if around:
            found[place] = around._replace(value=around.key)
    return found


def position_at(text: str, offset: int) -> Position:
    return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)


class UnreadableError(Exception):
    """The text cannot be read past this point."""

    def __init__(self, message: str, position: Position | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.position = position
        self.hint = hint
