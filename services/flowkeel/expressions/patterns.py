"""Regular expressions that run in linear time, and what a search with one can cost at worst."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Final, NamedTuple

from flowkeel.expressions.cel.budget import Meter
from flowkeel.expressions.cel.tokens import ExpressionError

MAX_PATTERN_CHARS: Final = 4096
_PATTERN_MEMORY_BYTES: Final = 1024 * 1024

# RE2 reads a byte in nanoseconds while its table of states fits in memory. The table can double with each
# choice in the pattern, and without the table a byte costs time for each position in the pattern.
_TABLE_STATES: Final = 4096
_TABLE_POSITIONS: Final = 128
_BYTES_PER_STEP: Final = 16
_SEARCH_STEPS: Final = 30
_UNICODE_CLASS_STEPS: Final = 1000
_FAILED_COMPILE_STEPS: Final = 50_000

_TOKEN: Final = re.compile(
    r"""(?P<open>\((?:\?[^:>)]*[:>])?) | (?P<close>\)) | \{(?P<repeat>\d+,?\d*)\}
    | (?P<choice>\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]])*+\] | \\[pP](?:\{[^}]*\}|.) | \\[dDsSwWC] | [.|?])
    | (?P<free>[*+^$]) | \\Q.*?(?:\\E|$) | \\. | .""",
    re.VERBOSE | re.DOTALL,
)


class Pattern(NamedTuple):
    search: Callable[[bytes], object]
    compile_steps: int
    weight: int  # of a byte of text, against `_BYTES_PER_STEP`


def matches(meter: Meter, text: str, pattern: str) -> bool:
    """Whether `text` has a match anywhere in it."""
    meter.spend(_SEARCH_STEPS + len(pattern) // _BYTES_PER_STEP)
    classes = pattern.count("\\p") + pattern.count("\\P")
    meter.spend_once(("pattern", pattern), 20 * len(pattern) + classes * _UNICODE_CLASS_STEPS)
    try:
        compiled = compile_pattern(pattern)
    except ExpressionError:
        meter.spend(_FAILED_COMPILE_STEPS + classes * _UNICODE_CLASS_STEPS)
        raise
    meter.spend_once(("program", pattern), compiled.compile_steps)
    data = text.encode()
    meter.spend(len(data) * compiled.weight // _BYTES_PER_STEP)
    return compiled.search(data) is not None


@lru_cache(maxsize=128)
def compile_pattern(pattern: str) -> Pattern:
    """Raises ExpressionError for a pattern that RE2 refuses."""
    import re2  # type: ignore[import-untyped]

    if len(pattern) > MAX_PATTERN_CHARS:
        raise ExpressionError(
            f"expected a pattern of at most {MAX_PATTERN_CHARS} characters, found {len(pattern)}"
        )
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = _PATTERN_MEMORY_BYTES
    try:
        compiled = re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0].partition(b":")[0].decode()  # the rest quotes the pattern
        raise ExpressionError(
            f"expected an RE2 regular expression, found a fault: {cause}",
            "RE2 has no lookaround and no backreferences" if "perl" in cause or "escape" in cause else None,
        ) from None
    positions = _count(pattern, lambda token: 1 if token.lastgroup else len(token[0]))
    choices = _count(pattern, lambda token: token.lastgroup == "choice")
    has_table = positions <= _TABLE_POSITIONS and positions << choices <= _TABLE_STATES
    return Pattern(
        compiled.search, 500 + 3 * compiled.programsize, 1 if has_table else _BYTES_PER_STEP + positions
    )


def _count(pattern: str, worth: Callable[[re.Match[str]], int]) -> int:
    """Adds up the pattern's characters and classes, with each `{n}` written out."""
    totals, last = [0], 0  # one total for each open group
    for token in _TOKEN.finditer(pattern):
        if token.lastgroup == "open":
            totals.append(0)
        elif token.lastgroup == "repeat":
            times = max(1, *(int(bound or 0) for bound in token["repeat"].split(",")))
            totals[-1] += last * (times - 1)
            last *= times
        elif token.lastgroup != "free":
            last = totals.pop() if token.lastgroup == "close" and len(totals) > 1 else worth(token)
            totals[-1] += last
    return sum(totals)
