"""CEL's tokens, and the values of its literals."""

import re
from typing import Final, NamedTuple

from flowkeel.model.values import exact_number

MAX_SOURCE_CHARS: Final = 8192
INT64: Final = range(-(2**63), 2**63)


class ExpressionError(Exception):
    """A template, expression or pattern that cannot be accepted."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class Token(NamedTuple):
    kind: str  # a group of `_TOKEN`
    text: str
    start: int
    end: int


_TOKEN: Final = re.compile(
    r"""\s*+(?:
      (?P<string>[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"\n\r]*"|'[^'\n\r]*')
        |"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}
        |"(?:\\.|[^"\\\n\r])*+"|'(?:\\.|[^'\\\n\r])*+')
    | (?P<name>[A-Za-z_]\w*)
    | (?P<quoted>`[\w./ -]+`)
    | (?P<double>\d*\.\d+(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+)
    | (?P<int>0[xX][0-9a-fA-F]+|\d+)
    | (?P<symbol>&&|\|\||[=!<>]=|.)
    | (?P<end>)
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPE: Final = re.compile(
    r"\\(?:([xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|([0-3][0-7]{2})|(.))", re.DOTALL
)
_ESCAPED: Final = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
_INT64_CHARS: Final = 20


def token_at(text: str, position: int, stop: int) -> Token:
    match = _TOKEN.match(text, position, stop)
    assert match is not None and match.lastgroup is not None  # `end` matches when nothing else does
    return Token(match.lastgroup, match[match.lastgroup], match.start(match.lastgroup), match.end())


def string_value(text: str) -> str:
    raw = text[0] in "rR"
    quoted = text[1:] if raw else text
    width = 3 if quoted.startswith(quoted[0] * 3) else 1
    body = quoted[width:-width]
    value = body if raw else _ESCAPE.sub(_unescape, body)
    if "\0" in value:
        raise ExpressionError("expected text that CEL can hold, found a NUL character in a string")
    return value


def _unescape(match: re.Match[str]) -> str:
    hexadecimal, octal, letter = match.groups()
    if letter is None:
        code = int(octal, 8) if octal else int(hexadecimal[1:], 16)
        if code < 0xD800 or 0xDFFF < code <= 0x10FFFF:
            return chr(code)
    elif letter in _ESCAPED:
        return _ESCAPED[letter]
    raise ExpressionError(
        "expected a valid escape after a backslash in a string", 'in a raw string it is plain: r"\\d+"'
    )


def number_value(token: Token, sign: int) -> int | float:
    if token.kind == "double":
        try:
            number = exact_number(token.text)
        except ArithmeticError:
            number = None
        if not isinstance(number, float):
            raise ExpressionError("expected a number that a double holds exactly, found one that it does not")
        return sign * number
    if len(token.text) <= _INT64_CHARS:
        whole = sign * int(token.text, 16 if "x" in token.text.lower() else 10)
        if whole in INT64:
            return whole
    raise ExpressionError("expected an integer that fits 64 bits, found a larger one")
