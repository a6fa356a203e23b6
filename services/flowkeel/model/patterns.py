"""Regular expressions that run in linear time."""

from collections.abc import Callable
from functools import lru_cache
from typing import Final

from flowkeel.model.cel.tokens import ExpressionError

MAX_PATTERN_CHARS: Final = 4096
_PATTERN_MEMORY_BYTES: Final = 1024 * 1024


@lru_cache(maxsize=128)
def searcher(pattern: str) -> Callable[[str], bool]:
    """Whether a text has a match anywhere in it. Raises ExpressionError for a pattern that RE2 refuses."""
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
        search = re2.compile(pattern.encode(), options).search
    except re2.error as error:
        cause = error.args[0].partition(b":")[0].decode()  # the rest quotes the pattern
        raise ExpressionError(
            f"expected an RE2 regular expression, found a fault: {cause}",
            "RE2 has no lookaround and no backreferences" if "perl" in cause or "escape" in cause else None,
        ) from None
    return lambda text: search(text.encode()) is not None
