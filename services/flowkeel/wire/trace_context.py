"""W3C trace context, as a caller gives it. What is malformed is dropped, and never refuses a call."""

import re
from typing import Final

_TRACEPARENT: Final = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{1,72})?"
)
_MEMBER: Final = re.compile(r"[a-z0-9][a-z0-9_*/@-]{0,255}=[ -<>-~]{1,256}")
_MEMBERS: Final = 32
_TRACESTATE_LENGTH: Final = 4096  # it goes out again in a header, and servers commonly take 8 kB


def accepted_trace(traceparent: str, tracestate: str) -> tuple[str, str]:
    """A `tracestate` that is too long loses whole members from its end, where the oldest are."""
    if not _TRACEPARENT.fullmatch(traceparent):
        return "", ""
    members = tracestate[: _TRACESTATE_LENGTH + 1].split(",")
    if len(tracestate) > _TRACESTATE_LENGTH:
        members.pop()
    valid = [member for each in members if _MEMBER.fullmatch(member := each.strip(" \t"))]
    return traceparent, ",".join(valid[:_MEMBERS])
