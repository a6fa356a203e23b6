"""Where a definition may send a request, and with which of the worker's secrets."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final, Self

from yarl import URL

from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._task import NodeError

HEADER_NAME: Final = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
HEADER_VALUE: Final = re.compile(r"[^\x00-\x08\x0a-\x1f\x7f]*")

_CREDENTIAL_NAME: Final = re.compile(r"[A-Za-z0-9_]{1,64}")
_HOST_AND_PORT: Final = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:\d+)?")


def web_url(text: str, base: URL | None = None) -> URL | None:
    """None unless it is an http or https URL with a host and no user name or password."""
    try:
        url = URL(text) if base is None else base.join(URL(text))
    except ValueError:
        return None
    plain = url.scheme in ("http", "https") and url.raw_host and url.user is None and url.password is None
    return url if plain else None


def origin_of(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.raw_host, url.port


class AllowedHosts:
    def __init__(self, entries: Iterable[str]) -> None:
        self._allowed: set[tuple[str | None, int | None]] = set()
        for entry in [entries] if isinstance(entries, str) else entries:
            url = web_url(f"http://{entry}") if _HOST_AND_PORT.fullmatch(entry) else None
            if url is None:
                message = f"allowed hosts: expected HOST or HOST:PORT, found {entry!r}"
                raise FlowkeelError("validation_error", message)
            self._allowed.add((url.raw_host, url.explicit_port))
        if not self._allowed:
            raise FlowkeelError("validation_error", "allowed hosts: expected at least one, found none")

    def __contains__(self, url: URL) -> bool:
        return (url.raw_host, None) in self._allowed or (url.raw_host, url.port) in self._allowed


@dataclass(frozen=True)
class Credential:
    """A header that goes to one origin only, so a definition cannot steer it elsewhere or off TLS."""

    name: str
    origin: URL
    header: str
    value: str = field(repr=False)

    @classmethod
    def from_environment(cls, name: str) -> Self:
        if not _CREDENTIAL_NAME.fullmatch(name):
            raise _unusable("credential: expected a name of up to 64 letters, digits and underscores")
        secret_variable, origin_variable, header_variable = (
            f"FLOWKEEL_HTTP_{part}_{name.upper()}" for part in ("SECRET", "ORIGIN", "HEADER")
        )
        value = os.environ.get(secret_variable, "").strip()
        origin = web_url(os.environ.get(origin_variable, "").strip())
        header = os.environ.get(header_variable, "Authorization").strip()
        if not value or not HEADER_VALUE.fullmatch(value):
            raise _unusable(f"expected the worker's {secret_variable} to hold one line of text")
        if origin is None or origin.path != "/":
            raise _unusable(
                f"expected the worker's {origin_variable} to hold https://HOST or https://HOST:PORT"
            )
        if not HEADER_NAME.fullmatch(header):
            raise _unusable(f"expected the worker's {header_variable} to hold the name of a header")
        return cls(name, origin, header, value)

    def is_for(self, url: URL) -> bool:
        return origin_of(url) == origin_of(self.origin)

    @property
    def secrets(self) -> list[str]:
        """A server may echo the whole header, or just the token after `Bearer`."""
        return [self.value, self.value.rpartition(" ")[2]]


def _unusable(message: str) -> NodeError:
    return NodeError("flowkeel.http_credential", message)
