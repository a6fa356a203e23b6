"""Reads a PostgreSQL URL as psql does. The options that asyncpg does not know are handled here."""

import os
import random
import re
import socket
import ssl
from configparser import ConfigParser
from configparser import Error as ConfigError
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final
from urllib.parse import quote, unquote, urlencode

from flowkeel.model.errors import FlowkeelError

# Each part is strict about `@`, so that no piece of a password can pass for a host or a database's name.
_URL: Final = re.compile(
    r"\w+://(?:(?P<user>[^:@/?]*)(?::(?!\d+\?\w+=)(?P<password>[^@/]*))?@)?(?P<hosts>[^@/?]*)"
    r"(?:/(?P<dbname>[^@?]*))?(?:\?(?P<query>(?:[\w.]+=[^&]*(?:&|$))*))?"
)
_HOST: Final = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]*))(?::(?P<port>\d*))?")
_CONNECT_TIMEOUT_S: Final = 5

# asyncpg reads the variables of the options that it knows.
_VARIABLES: Final = {
    "service": "PGSERVICE",
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "port": "PGPORT",
    "options": "PGOPTIONS",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "load_balance_hosts": "PGLOADBALANCEHOSTS",
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "requiressl": "PGREQUIRESSL",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrldir": "PGSSLCRLDIR",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
}
# Options that asyncpg can honour only in part: the values that are fine, and the advice for any other.
_ONLY: Final = {
    "gssencmode": (("disable", "prefer"), "encrypt with sslmode=verify-full"),
    "require_auth": ((), "prove the server's identity with sslmode=verify-full"),
    "requirepeer": ((), "protect the socket by its folder's permissions"),
    "sslcertmode": (("allow",), "give or leave out sslcert"),
    "sslcrldir": ((), "give the revocation lists in one file, as sslcrl"),
    "min_protocol_version": (("3.0",), "leave it out"),
    "replication": (("0", "false", "no", "off"), "leave it out"),
    "target_session_attrs": (("any", "primary", "read-write"), "leave it out, since Flowkeel writes"),
}
_NEEDLESS: Final = (
    "application_name",  # replicas recognise one another's sessions by the name that we set
    "fallback_application_name",
    "client_encoding",
    "gssdelegation",
    "max_protocol_version",
    "sslcompression",
    "sslsni",
)
_TCP_OPTIONS: Final = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}


@dataclass(frozen=True)
class PostgresUrl:
    place: str  # names the database without its credentials
    hosts: dict[str, str] = field(repr=False)  # for each host's name, a URL that asyncpg understands
    connect_timeout_s: int
    socket_options: list[tuple[int, int, int]]  # arguments of setsockopt


def read_url(url: str) -> PostgresUrl:
    options = _options_of(url)
    _settle_tls(options)
    for name, (allowed, advice) in _ONLY.items():
        if (value := options.pop(name, "")) and value not in allowed:
            raise _refused(f"{name}={value}", f"Flowkeel's driver cannot honour; {advice}")
    for name in _NEEDLESS:
        options.pop(name, None)
    timeout_s = _number(options, "connect_timeout", 0)
    socket_options = _socket_options(options)
    addresses = _addresses(options)
    names = [f"{host}:{port}".removesuffix(":") for host, port in addresses]
    place = f"PostgreSQL at {','.join(names)}/{options.get('dbname', '')}"
    options["target_session_attrs"] = "any"  # asyncpg's check fails behind a pooler, so `Hosts` makes its own
    urls = [_driver_url(options, host, port) for host, port in addresses]
    hosts = dict(zip(names, urls, strict=True))
    return PostgresUrl(place, hosts, timeout_s if timeout_s > 0 else _CONNECT_TIMEOUT_S, socket_options)


def malformed_url() -> FlowkeelError:
    return FlowkeelError(
        "validation_error",
        "expected a database URL like postgresql://user:password@host:5432/name, with valid options and "
        "any of @ / % in the password percent-encoded; found one that cannot be read",
    )


def _options_of(url: str) -> dict[str, str]:
    """The URL overrides the service file, which overrides the environment."""
    parts = _URL.fullmatch(url)
    hosts = [_HOST.fullmatch(each) for each in parts["hosts"].split(",")] if parts else []
    if not parts or not all(hosts):
        raise malformed_url()
    written = {name: parts[name] for name in ("user", "password", "dbname")}
    written["host"] = ",".join(host["ipv6"] or host["name"] for host in hosts if host)
    written["port"] = ",".join(host["port"] or "" for host in hosts if host)
    written.update(re.findall(r"([^=&]+)=([^&]*)", parts["query"] or ""))
    given = {name: unquote(value) for name, value in written.items() if value}
    inherited = {name: value for name, variable in _VARIABLES.items() if (value := os.getenv(variable))}
    service = given.pop("service", inherited.pop("service", None))
    return inherited | (_service_options(service) if service else {}) | given


def _service_options(service: str) -> dict[str, str]:
    path = os.getenv("PGSERVICEFILE") or Path.home() / ".pg_service.conf"
    services = ConfigParser(interpolation=None)
    try:
        services.read(path)
        return dict(services.items(service))
    except ConfigError:
        raise _refused(f"service={service}", f"cannot be read from {path}") from None


def _settle_tls(options: dict[str, str]) -> None:
    """Say in asyncpg's terms all that the URL asks of TLS."""
    for name, required in (("ssl", "true"), ("requiressl", "1")):  # older spellings of sslmode=require
        value = options.pop(name, "0")
        if value not in (required, "0"):
            raise _refused(f"{name}={value}", "PostgreSQL does not know; use sslmode")
        if value == required and not options.get("sslmode", "").startswith("verify"):
            options["sslmode"] = "require"
    binding = options.pop("channel_binding", "prefer")
    if binding not in ("disable", "prefer", "require"):
        raise _refused(f"channel_binding={binding}", "is not disable, prefer or require")
    if binding == "require":
        # asyncpg has no channel binding. A verified certificate also keeps out a man in the middle.
        by_socket = any(host[:1] in ("", "/") for host in options.get("host", "").split(","))
        if by_socket or options.get("sslmode") == "disable":
            raise _refused("channel_binding=require", "needs TLS to a host that is named")
        options["sslmode"] = "verify-full"
        if not (Path.home() / ".postgresql" / "root.crt").exists():
            options.setdefault("sslrootcert", "system")
    if options.get("sslrootcert") == "system":
        # Anyone can get a certificate of a public authority, so only the name in it proves anything.
        options["sslmode"] = "verify-full"
        roots = ssl.get_default_verify_paths()
        options["sslrootcert"] = roots.cafile or roots.openssl_cafile


def _socket_options(options: dict[str, str]) -> list[tuple[int, int, int]]:
    chosen = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, _number(options, "keepalives", 1))]
    for name, constant in _TCP_OPTIONS.items():
        if (value := _number(options, name, 0)) > 0 and hasattr(socket, constant):
            chosen.append((socket.IPPROTO_TCP, getattr(socket, constant), value))
    return chosen


def _addresses(options: dict[str, str]) -> list[tuple[str, str]]:
    names = options.pop("host", "")
    hosts = options.pop("hostaddr", names).split(",")
    ports = options.pop("port", "").split(",")
    if len(ports) not in (1, len(hosts)) or not all(re.fullmatch(r"\d{0,5}", port) for port in ports):
        raise malformed_url()
    addresses = list(zip(hosts, ports * len(hosts), strict=False))
    if options.pop("load_balance_hosts", "") == "random":
        random.shuffle(addresses)
    return addresses


def _driver_url(options: dict[str, str], host: str, port: str) -> str:
    address = {"host": f"[{host}]" if ":" in host else host, "port": port}
    return "postgresql://?" + urlencode(options | address, quote_via=quote)


def _number(options: dict[str, str], name: str, default: int) -> int:
    value = options.pop(name, str(default))
    if not re.fullmatch(r"-?\d{1,9}", value):
        raise _refused(f"{name}={value}", "is not a whole number")
    return int(value)


def _refused(option: str, why: str) -> FlowkeelError:
    return FlowkeelError(
        "validation_error", f"the database URL or its PG variables have {option}, which {why}"
    )
