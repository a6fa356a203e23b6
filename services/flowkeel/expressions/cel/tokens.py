"""CEL's tokens, and the values of its literals."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Final, NamedTuple

from flowkeel.expressions.cel.arithmetic import DIGITS, INTEGER_BITS

MAX_SOURCE_CHARS: Final = 8192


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


def token_at(text: str, position: int, stop: int) -> Token:
    match = _TOKEN.match(text, position, stop)
    assert match is not None and match.lastgroup is not None  # `end` matches when nothing else does
    return Token(match.lastgroup, match[match.lastgroup], match.start(match.lastgroup), match.end())


def string_value(text: str) -> str:
    raw = text[0] in "rR"
    quoted = text[1:] if raw else text
    width = 3 if quoted.startswith(quoted[0] * 3) else 1
    body = quoted[width:-width]
    return body if raw else _ESCAPE.sub(_unescape, body)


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


def number_value(token: Token, sign: int) -> int | Decimal:
    text = "-" * (sign < 0) + token.text
    if token.kind == "double":
        with suppress(ArithmeticError):
            if abs((number := Decimal(text)).adjusted()) < DIGITS and len(text) < DIGITS:
                return number
        raise ExpressionError(f"expected a number of fewer than {DIGITS} digits, found a longer one")
    if (
        len(text) < DIGITS
        and (whole := int(text, 16 if "x" in text.lower() else 10)).bit_length() <= INTEGER_BITS
    ):
        return whole
    raise ExpressionError(
        f"expected an integer that fits {INTEGER_BITS} bits, found a larger one",
        "add `.0` to make it a decimal",
    )
