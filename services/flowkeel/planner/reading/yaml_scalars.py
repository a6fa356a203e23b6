"""YAML 1.2's core schema: what an unquoted scalar means. Words, dates and times stay strings."""

import re
from typing import Final

from flowkeel.model.values import Json, exact_number

_WORDS: Final[dict[str, Json]] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER_STARTS: Final = frozenset("0123456789+-.")
_NUMBER: Final = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)"
    r"|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<unbounded>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)


def plain_value(text: str) -> Json:
    """Raises ValueError or ArithmeticError for a number that cannot be carried as JSON."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS or not (number := _NUMBER.fullmatch(text)):
        return text
    match number.lastgroup:
        case "decimal":
            return int(text)
        case "based":
            return int(str(int(text, 0)))  # through decimal, whose length Python bounds
        case "float":
            return exact_number(text)
    raise ValueError("not finite")


def reads_as_text(text: str) -> bool:
    return text not in _WORDS and not _NUMBER.fullmatch(text)
