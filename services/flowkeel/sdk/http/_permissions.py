"""Where a definition may send a request, and with which of the worker's secrets."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final, Self
from urllib.parse import quote, urljoin, urlsplit

from yarl import URL

from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._task import NodeError

HEADER_NAME: Final = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
HEADER_VALUE: Final = re.compile(r"[^\x00-\x08\x0a-\x1f\x7f]*")

_CREDENTIAL_NAME: Final = re.compile(r"[A-Za-z0-9_]{1,64}")
_NOT_SENDABLE: Final = re.compile(r'[^!-~]|["<>]|%(?![0-9A-Fa-f]{2})')
_HOST_AND_PORT: Final = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:\d+)?")


def web_url(text: str, base: URL | None = None, more_query: str = "") -> URL | None:
    """None unless it is an http or https URL with a host and no user name or password.

    The path and query stay as they are written, since a signature may cover them.
    """
    try:
        text = text.strip() if base is None else urljoin(str(base), text)
        url = URL(text)
        written = urlsplit(_NOT_SENDABLE.sub(lambda found: quote(found[0], errors="surrogateescape"), text))
    except ValueError:
        return None
    if url.scheme not in ("http", "https") or not url.raw_host or "@" in written.netloc:
        return None
    port = "" if url.explicit_port is None else f":{url.explicit_port}"
    authority = f"{url.host_subcomponent}{port}"
    query = "&".join(filter(None, (written.query, more_query)))
    return URL.build(
        scheme=url.scheme, authority=authority, path=written.path, query_string=query, encoded=True
    )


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
