"""The templates, and how they word times and values. Nothing that they are given is trusted as markup."""

import re
import secrets
from datetime import UTC, datetime
from typing import Final

import jinja2
import msgspec

from flowkeel.gateway.console import badges, links
from flowkeel.model import wording
from flowkeel.model.values import Json, to_text

_KEY: Final = re.compile(r'^( *"(?:[^"\\\n]|\\.)*":)', re.MULTILINE)


def indented(value: Json) -> str:
    return msgspec.json.format(to_text(value), indent=2)


def value_pieces(value: Json, most: int) -> list[str]:
    """Indented JSON, in which every second piece is a key."""
    return _KEY.split(wording.clipped(indented(value), most))


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def relative(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if whole := int(abs(seconds) // size):
            return f"{whole} {unit} ago" if seconds > 0 else f"in {whole} {unit}"
    return "just now" if seconds > -1 else f"in {-seconds:.0f} s"


def short_id(run_id: str) -> str:
    """The end of an id, since those made together start alike."""
    return f"…{run_id[-10:]}"


TEMPLATES: Final = jinja2.Environment(
    loader=jinja2.PackageLoader("flowkeel.gateway.console"),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(
    links=links,
    unset=msgspec.UNSET,
    badge=badges.badge,
    entry_reasons=badges.ENTRY_REASONS,
    count=wording.count,
    elapsed=wording.elapsed,
    new_id=lambda: f"console-{secrets.token_hex(16)}",
)
TEMPLATES.filters.update(
    clipped=wording.clipped,
    duration=wording.duration,
    node_kind=wording.node_kind,
    undo_text=wording.undo_text,
    indented=indented,
    json_text=to_text,
    value_pieces=value_pieces,
    moment=moment,
    relative=relative,
    short_id=short_id,
    grouped="{:,}".format,
)
