"""A request's query, read into its operation's shape."""

from difflib import get_close_matches
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct
from starlette.datastructures import QueryParams

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.wording import clipped


def read_query(query: QueryParams, shape: type[Struct] | None) -> Any:
    """With no `shape`, the operation takes no query."""
    is_list = _parameters(shape) if shape else {}
    members: dict[str, Any] = {}
    for name in query:
        if name not in is_list:
            if shape and not shape.__struct_config__.forbid_unknown_fields:
                continue
            raise FlowkeelError("validation_error", f"the query: {_unknown(name, list(is_list))}")
        values = query.getlist(name)
        if len(values) > 1 and is_list.get(f"{name}s"):  # a repeated `tag` means `tags`
            name += "s"
        if is_list[name]:
            members.setdefault(name, []).extend(values)
        elif len(set(values)) == 1:
            members[name] = values[0]
        else:
            message = f"the query: {name} takes one value, and was given {len(values)}; keep one"
            raise FlowkeelError("validation_error", message)
    return shape and msgspec.convert(members, shape, strict=False)


def _unknown(name: str, known: list[str]) -> str:
    found = f"found {clipped(name, 64)!r}"
    if not known:
        return f"expected no parameters for this call, {found}; a POST takes its fields in the body"
    close = get_close_matches(name[:64], known, n=1)
    return f"expected one of {', '.join(known)}, {found}" + (f"; did you mean {close[0]}?" if close else "")


@cache
def _parameters(shape: type[Struct]) -> dict[str, bool]:
    return {field.encode_name: field.default_factory is list for field in msgspec.structs.fields(shape)}
