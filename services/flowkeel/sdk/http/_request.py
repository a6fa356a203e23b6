"""A node's parameters as the headers and body of a request."""

from email.message import Message
from typing import Final
from urllib.parse import urlencode

from multidict import CIMultiDict

from flowkeel.expressions.templates import as_text
from flowkeel.model.values import Json, JsonObject, encode
from flowkeel.sdk._signature import INVALID_PARAMETER
from flowkeel.sdk._task import NodeError
from flowkeel.sdk.http._permissions import HEADER_NAME, HEADER_VALUE

_FORM: Final = "application/x-www-form-urlencoded"
_SECRET_HEADERS: Final = ("authorization", "proxy-authorization", "cookie")
_OWN_HEADERS: Final = ("host", "content-length", "transfer-encoding", "connection", "idempotency-key")


def checked_headers(headers: dict[str, str]) -> CIMultiDict[str]:
    for name, value in headers.items():
        if not (HEADER_NAME.fullmatch(name) and HEADER_VALUE.fullmatch(value)):
            raise NodeError(INVALID_PARAMETER, "headers: expected plain names, and values of one line")
        if name.lower() in _SECRET_HEADERS:
            raise NodeError(
                INVALID_PARAMETER, f"headers: {name} is a secret; name a `credential` in its place"
            )
        if name.lower() in _OWN_HEADERS:
            raise NodeError(INVALID_PARAMETER, f"headers: {name} is set by the worker")
    return CIMultiDict(headers)


def is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def encoded_body(body: Json, content_type: str) -> bytes:
    label = Message()
    label["Content-Type"] = content_type
    media_type, charset = label.get_content_type(), label.get_content_charset("utf-8")
    # Types such as application/x-amz-json-1.1 are JSON too, but text is theirs as it stands.
    if is_json(media_type) or ("json" in media_type and not isinstance(body, str)):
        return encode(body)
    try:
        if media_type == _FORM and isinstance(body, dict):
            return form_text(body, "body", charset).encode()
        if isinstance(body, str) or (media_type.startswith("text/") and _is_scalar(body)):
            return as_text(body).encode(charset)
    except (LookupError, UnicodeError):
        raise NodeError(INVALID_PARAMETER, f"body: cannot be written in the charset {charset}") from None
    expected = "an object or text" if media_type == _FORM else "text"
    raise NodeError(INVALID_PARAMETER, f"body: expected {expected}, since the Content-Type is {media_type}")


def form_text(fields: JsonObject, parameter: str, charset: str = "utf-8") -> str:
    """A list repeats its name. APIs differ on how to write anything deeper, so it is refused."""
    pairs = []
    for name, value in fields.items():
        for each in value if isinstance(value, list) else [value]:
            if not _is_scalar(each):
                message = (
                    f"{parameter}.{name}: expected text, a number, a boolean or a list of them; "
                    "name a nested field as the API does, such as `metadata[order]`"
                )
                raise NodeError(INVALID_PARAMETER, message)
            pairs.append((name, as_text(each)))
    return urlencode(pairs, encoding=charset)


def _is_scalar(value: Json) -> bool:
    return value is not None and not isinstance(value, (dict, list))
