"""Addresses to listen on, and the checks made before binding one."""

import errno
import os
import socket
from ipaddress import ip_address
from typing import Any

from flowkeel.model.errors import FlowkeelError


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise FlowkeelError("validation_error", f"expected an address as HOST:PORT, found {address!r}")
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_wildcard(address: str) -> bool:
    return split_address(address)[0] in ("0.0.0.0", "::")


def reachable(address: str) -> str:
    """Where this machine reaches a server that listens on `address`."""
    return join_address("127.0.0.1", split_address(address)[1]) if is_wildcard(address) else address


def check_exposure(address: str, *, authenticated: bool) -> None:
    if not authenticated and not all(ip_address(place[0]).is_loopback for _, place in _resolve(address)):
        raise cannot_listen(
            address, "it is beyond loopback and authentication is off; set FLOWKEEL_SERVICE_TOKEN"
        )


def check_free(address: str) -> None:
    """gRPC reports a failed bind without its cause, and logs it from C, so try with a socket first."""
    failures = []
    places = _resolve(address)
    for family, place in places:
        try:
            socket.create_server(place, family=family).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise cannot_listen(address, "the port is already in use") from None
            failures.append(os.strerror(error.errno or 0).lower())
    if len(failures) == len(places):
        raise cannot_listen(address, failures[0])


def cannot_listen(address: str, cause: str) -> FlowkeelError:
    return FlowkeelError("flowkeel.cannot_listen", f"cannot listen on {address}: {cause}")


def _resolve(address: str) -> list[tuple[socket.AddressFamily, Any]]:
    try:
        found = socket.getaddrinfo(*split_address(address), type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise cannot_listen(address, "the host name does not resolve") from None
    return [(family, place) for family, _, _, _, place in found]
