"""Writes a JSON value as YAML that reads back the same under both YAML 1.2 and YAML 1.1."""

from collections.abc import Iterator
from typing import Any, Final

import yaml
from yaml.resolver import Resolver

from flowkeel.model.values import Json, to_text
from flowkeel.planner.reading.yaml_scalars import reads_as_text

_OLD_BOOLEANS: Final = frozenset("yYnN")  # YAML 1.1 has these, though PyYAML's resolver leaves them out
_OLD_LINE_BREAKS: Final = frozenset("\x85\u2028\u2029")
_OLD_RESOLVER: Final[Any] = Resolver()


def to_yaml(value: Json) -> str:
    events = [
        yaml.StreamStartEvent(),
        yaml.DocumentStartEvent(),
        *_events(value),
        yaml.DocumentEndEvent(),
        yaml.StreamEndEvent(),
    ]
    return str(yaml.emit(events, allow_unicode=True, width=110))


def _events(value: Json) -> Iterator[yaml.Event]:
    if isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True)
        for key, member in value.items():
            yield _text(key)
            yield from _events(member)
        yield yaml.MappingEndEvent()
    elif isinstance(value, list):
        yield yaml.SequenceStartEvent(None, None, True)
        for item in value:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    elif isinstance(value, str):
        yield _text(value)
    else:
        yield yaml.ScalarEvent(None, None, (True, False), to_text(value))


def _text(text: str) -> yaml.Event:
    old_tag = _OLD_RESOLVER.resolve(yaml.ScalarNode, text, (True, False))
    may_be_plain = (
        reads_as_text(text) and old_tag == Resolver.DEFAULT_SCALAR_TAG and text not in _OLD_BOOLEANS
    )
    style = '"' if not _OLD_LINE_BREAKS.isdisjoint(text) else "|" if "\n" in text else None
    return yaml.ScalarEvent(None, None, (may_be_plain, True), text, style=style)
