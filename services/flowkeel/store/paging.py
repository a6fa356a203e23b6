"""Page tokens: the sort key of the last row seen, so a deep page costs no more than the first."""

from base64 import b64decode, urlsafe_b64encode
from collections.abc import Callable
from typing import Any

import msgspec

from flowkeel.model.errors import FlowkeelError
from flowkeel.store.database import T


def page_of(items: list[T], limit: int, key: Callable[[T], Any]) -> tuple[list[T], str]:
    """Cut a page from up to `limit + 1` items. The token is empty on the last page."""
    if len(items) <= limit:
        return items, ""
    return items[:limit], urlsafe_b64encode(msgspec.json.encode(key(items[limit - 1]))).decode()


def key_in(page_token: str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(b64decode(page_token, b"-_", validate=True), type=shape)
    except (ValueError, msgspec.DecodeError):
        raise FlowkeelError(
            "validation_error", "page_token: expected the token from the previous page, found something else"
        ) from None
