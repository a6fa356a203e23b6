"""YAML 1.2 as JSON values, built from libyaml's events. PyYAML's own loaders read YAML 1.1."""

import re
from collections.abc import Iterator
from typing import Any, Final

from yaml import CBaseLoader, MarkedYAMLError
from yaml.events import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from flowkeel.model.limits import Limits, exceeded
from flowkeel.model.values import Json
from flowkeel.planner.reading.line_numbers import Position, Token, UnreadableError, position_at
from flowkeel.planner.reading.yaml_scalars import plain_value

# What YAML forbids, and the three characters that libyaml would take for line breaks as YAML 1.1 does.
_UNWRITABLE: Final = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_TEXT_TAGS: Final = ("!", "tag:yaml.org,2002:str")
_QUOTE_TEMPLATES: Final = 'put a value that starts with {{ in quotes: "{{ inputs.name }}"'
_SLIPS: Final = (
    (re.compile(r"^ *\t", re.MULTILINE), "indent with spaces, not tabs"),
    (re.compile(r"^```", re.MULTILINE), "remove the Markdown fence"),
    (re.compile("\xa0"), "replace the no-break space (U+00A0) with a plain one"),
    (re.compile(r"\{\{|\$\{"), "put a value that holds {{ }} or ${ } in quotes"),
)


def read_yaml(text: str, limits: Limits) -> tuple[Json, bool]:
    """The value, and whether any object in it repeats a key."""
    if unwritable := _UNWRITABLE.search(text):
        code = ord(unwritable[0])
        raise UnreadableError(
            f"expected printable text, found the character U+{code:04X}",
            position_at(text, unwritable.start()),
            f"write it as \\u{code:04x} inside double quotes",
        )
    try:
        return _build(text, limits)
    except MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, so it may meet its own limit first
            raise exceeded("the definition", "value_depth", limits.value_depth) from None
        raise _syntax_error(error, text) from None


def _build(text: str, limits: Limits) -> tuple[Json, bool]:
    documents: list[Json] = []
    container: Any = documents
    around: list[Any] = []
    in_list = True
    key: str | None = None
    repeats = False
    second: Position | None = None  # where another document starts; an empty one is only a stray `---`
    for event in _events(text):
        kind = type(event)
        if kind is ScalarEvent:
            if not in_list and key is None and event.tag is None:
                key = event.value
                continue
            value = event.value if event.style and event.tag is None else _scalar(event)
        elif kind is MappingEndEvent or kind is SequenceEndEvent:
            container = around.pop()
            in_list = type(container) is list
            continue
        elif kind is MappingStartEvent or kind is SequenceStartEvent:
            if event.tag is not None:
                raise UnreadableError("expected no tag on an object or a list", _position(event))
            value = {} if kind is MappingStartEvent else []
        else:
            _check_framing(event)
            if kind is DocumentStartEvent and documents:
                second = second or _position(event)
            continue
        if in_list:
            container.append(value)
        elif key is None:
            raise UnreadableError(
                "expected plain or quoted text as a key", _position(event), _QUOTE_TEMPLATES
            )
        else:
            repeats = repeats or key in container
            container[key] = value
            key = None
        if kind is not ScalarEvent:
            around.append(container)
            container, in_list = value, kind is SequenceStartEvent
            if len(around) > limits.value_depth:
                raise exceeded("the definition", "value_depth", limits.value_depth)
    if any(document is not None for document in documents[1:]):
        raise UnreadableError("expected one definition in a file, found a second YAML document", second)
    return documents[0] if documents else None, repeats


def _events(text: str) -> Iterator[Any]:
    return iter(CBaseLoader(text).get_event, None)


def _scalar(event: Any) -> Json:
    if event.tag in _TEXT_TAGS:
        return event.value
    if event.tag is not None:
        raise UnreadableError("expected no tag but !!str", _position(event), "quote text that starts with !")
    try:
        return plain_value(event.value)
    except (ValueError, ArithmeticError):
        raise UnreadableError(
            "expected a number that JSON can carry", _position(event), "quote it if it is text"
        ) from None


def _check_framing(event: Any) -> None:
    if isinstance(event, AliasEvent):
        raise UnreadableError(
            "expected a value, found an alias",
            _position(event),
            "write the value out, or quote text that starts with *",
        )
    if isinstance(event, DocumentStartEvent) and event.version not in (None, (1, 2)):
        raise UnreadableError("expected YAML 1.2, found a directive for YAML 1.1", _position(event))


def _syntax_error(error: MarkedYAMLError, text: str) -> UnreadableError:
    mark = error.problem_mark
    start = error.context_mark
    context = f" ({error.context} that starts on line {start.line + 1})" if start and error.context else ""
    message = f"not valid YAML: {error.problem}{context}"
    if mark is None:
        return UnreadableError(message)
    near = "\n".join(
        text.splitlines()[max(mark.line - 1, 0) : mark.line + 1]
    )  # a slip often shows a line late
    hint = next((hint for slip, hint in _SLIPS if slip.search(near)), None)
    return UnreadableError(message, (mark.line + 1, mark.column + 1), hint)


def _position(event: Any) -> Position:
    return event.start_mark.line + 1, event.start_mark.column + 1


def yaml_tokens(text: str) -> Iterator[Token]:
    """`text` is known to be readable."""
    for event in _events(text):
        if isinstance(event, ScalarEvent):
            yield "scalar", event.value, _position(event)
        elif isinstance(event, MappingStartEvent):
            yield "object", "", _position(event)
        elif isinstance(event, SequenceStartEvent):
            yield "list", "", _position(event)
        elif isinstance(event, MappingEndEvent | SequenceEndEvent):
            yield "end", "", _position(event)
