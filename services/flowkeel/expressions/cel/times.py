"""Timestamps and durations, which CEL keeps to the nanosecond."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any, Final

from flowkeel.expressions.cel.budget import Fault, Meter
from flowkeel.expressions.cel.kinds import Duration, Timestamp

SECOND: Final = 10**9
_UNITS: Final = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_YEARS_1_TO_9999: Final = range(-62_135_596_800 * SECOND, 253_402_300_800 * SECOND)
_LONGEST_DURATION: Final = 315_576_000_000 * SECOND
_LONGEST_DIFFERENCE: Final = 2**63  # CEL's own cases require it of two timestamps
_MAX_TEXT_CHARS: Final = 128
_TIME_STEPS: Final = 70
_ZONE_STEPS: Final = 4000

_TIMESTAMP: Final = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)T(\d\d?):(\d\d?):([0-5]?\d|60)(?:\.(\d+))?(?:Z|([+-])(\d\d)(?::?([0-5]\d))?)",
    re.ASCII | re.IGNORECASE,
)
_DURATION_PART: Final = re.compile(r"(?=\.?\d)(\d*+)(?:\.(\d*+))?(ns|us|ms|s|m|h)", re.ASCII)
_DURATION: Final = re.compile(rf"[+-]?(?:0|(?:{_DURATION_PART.pattern})+)", re.ASCII)
# As a timedelta travels. Years and months have no fixed length, so they are left out.
_ISO_DURATION: Final = re.compile(
    r"[+-]?P(?=.)(?:(\d+)W)?(?:(\d+)D)?(?:T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d+))?S)?)?", re.ASCII
)
_ISO_SECONDS: Final = (7 * 86_400, 86_400, 3600, 60, 1)
_OFFSET: Final = re.compile(r"([+-]?)(\d\d?):([0-5]\d)", re.ASCII)

TIMESTAMP_PARTS: Final[dict[str, Callable[[datetime], int]]] = {
    "getFullYear": lambda moment: moment.year,
    "getMonth": lambda moment: moment.month - 1,
    "getDate": lambda moment: moment.day,
    "getDayOfMonth": lambda moment: moment.day - 1,
    "getDayOfWeek": lambda moment: moment.isoweekday() % 7,
    "getDayOfYear": lambda moment: moment.timetuple().tm_yday - 1,
    "getHours": lambda moment: moment.hour,
    "getMinutes": lambda moment: moment.minute,
    "getSeconds": lambda moment: moment.second,
    "getMilliseconds": lambda moment: moment.microsecond // 1000,
}
DURATION_PARTS: Final[dict[str, Callable[[int], int]]] = {
    "getHours": lambda nanos: nanos // _UNITS["h"],
    "getMinutes": lambda nanos: nanos // _UNITS["m"],
    "getSeconds": lambda nanos: nanos // SECOND,
    "getMilliseconds": lambda nanos: nanos % SECOND // _UNITS["ms"],
}


def _overflow() -> Fault:
    return Fault("expected a time within its type's range, found an overflow")


def timestamp_at(nanos: int) -> Timestamp:
    if nanos not in _YEARS_1_TO_9999:
        raise _overflow()
    return Timestamp(nanos)


def _duration_of(nanos: int, longest: int = _LONGEST_DURATION) -> Duration:
    if abs(nanos) > longest:
        raise _overflow()
    return Duration(nanos)


# By the operator and its operands' types, what the resulting nanoseconds are.
SUMS: Final[dict[tuple[str, type, type], Callable[[int], Any]]] = {
    ("+", Timestamp, Duration): timestamp_at,
    ("+", Duration, Timestamp): timestamp_at,
    ("+", Duration, Duration): _duration_of,
    ("-", Timestamp, Duration): timestamp_at,
    ("-", Duration, Duration): _duration_of,
    ("-", Timestamp, Timestamp): lambda nanos: _duration_of(nanos, _LONGEST_DIFFERENCE),
}


def _offset(sign: str | None, hours: str | None, minutes: str | None) -> timezone:
    offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
    return timezone(-offset if sign == "-" else offset)


def _scaled(fraction: str | None, unit: int) -> int:
    return int(fraction) * unit // int(10 ** len(fraction)) if fraction else 0


def parse_timestamp(meter: Meter, text: str) -> Timestamp:
    meter.spend(_TIME_STEPS)
    unreadable = Fault("expected an RFC 3339 time such as 2031-01-31T09:00:00Z, found other text")
    if len(text) > _MAX_TEXT_CHARS or not (match := _TIMESTAMP.fullmatch(text.strip())):
        raise unreadable
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    try:
        moment = datetime(year, month, day, hour, minute, tzinfo=_offset(*match.groups()[7:]))
    except ValueError:
        raise unreadable from None
    seconds = (moment - _EPOCH) // timedelta(seconds=1) + second  # which may be a leap second
    return timestamp_at(seconds * SECOND + _scaled(match[7], SECOND))


def parse_duration(meter: Meter, text: str) -> Duration:
    if len(text) > _MAX_TEXT_CHARS or not (
        match := _ISO_DURATION.fullmatch(text) or _DURATION.fullmatch(text)
    ):
        raise Fault("expected a duration such as 90s, 1h30m or P3D, found other text")
    meter.spend(_TIME_STEPS // 2 + 4 * len(text))
    if match.re is _ISO_DURATION:
        *counts, fraction = match.groups()
        seconds = sum(int(count or 0) * unit for count, unit in zip(counts, _ISO_SECONDS, strict=True))
        nanos = seconds * SECOND + _scaled(fraction, SECOND)
    else:
        parts = _DURATION_PART.findall(text)
        nanos = sum(
            int(whole or 0) * _UNITS[unit] + _scaled(part, _UNITS[unit]) for whole, part, unit in parts
        )
    return _duration_of(-nanos if text[0] == "-" else nanos)


def as_times(meter: Meter, left: str, right: str) -> tuple[Any, Any]:
    """What to order two texts by. Times travel as text, in which P10D would come before P3D."""
    if len(left) <= _MAX_TEXT_CHARS >= len(right):
        for pattern, parse in ((_TIMESTAMP, parse_timestamp), (_ISO_DURATION, parse_duration)):
            if pattern.fullmatch(left) and pattern.fullmatch(right):
                return parse(meter, left).nanos, parse(meter, right).nanos
    return left, right


def _fraction_text(nanos: int) -> str:
    """To 0, 3, 6 or 9 places, as protobuf writes it."""
    return f".{nanos % SECOND:09}".removesuffix("000").removesuffix("000").removesuffix(".000")


def timestamp_text(meter: Meter, timestamp: Timestamp) -> str:
    seconds = moment_in(meter, timestamp).replace(tzinfo=None).isoformat(timespec="seconds")
    return f"{seconds}{_fraction_text(timestamp.nanos)}Z"


def duration_text(meter: Meter, duration: Duration) -> str:
    meter.spend(_TIME_STEPS // 4)
    nanos = abs(duration.nanos)
    return f"{'-' * (duration.nanos < 0)}{nanos // SECOND}{_fraction_text(nanos)}s"


def moment_in(meter: Meter, timestamp: Timestamp, zone: str = "") -> datetime:
    meter.spend(_TIME_STEPS)
    moment = _EPOCH + timedelta(microseconds=timestamp.nanos // 1000)
    if not zone:
        return moment
    meter.spend_once(("zone", zone), _ZONE_STEPS)
    if len(zone) > _MAX_TEXT_CHARS or (found := _zone(zone)) is None:
        raise Fault("expected a time zone such as Europe/Paris or +01:00, found other text")
    try:
        return moment.astimezone(found)
    except OverflowError:
        raise _overflow() from None


@lru_cache(maxsize=1024)
def _zone(name: str) -> tzinfo | None:
    from zoneinfo import ZoneInfo

    try:
        return _offset(*match.groups()) if (match := _OFFSET.fullmatch(name)) else ZoneInfo(name)
    except (KeyError, ValueError, OSError, ImportError, TypeError):  # each is how some bad name fails
        return None
