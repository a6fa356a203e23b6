"""The options of `serve` and `dev`, in groups that the commands share. Nothing heavy is imported."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass, make_dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from msgspec.structs import asdict
from typer import BadParameter, Option

from flowkeel.hosting.settings import METRICS_IDS, Security
from flowkeel.model.limits import DEFAULT_LIMITS


def _address(help: str) -> Any:
    return Option(metavar="HOST:PORT", help=help)


def _file(help: str) -> Any:
    return Option(metavar="FILE", exists=True, dir_okay=False, help=help)


def _number(help: str, minimum: int = 1) -> Any:
    return Option(metavar="N", min=minimum, callback=_storable, help=help)


def _storable(number: int | None) -> int | None:
    if number is not None and number > 2**53:
        raise BadParameter(f"expected at most 2^53, found {number}")
    return number


Listen = Annotated[str, _address("Where to listen. Beyond loopback needs --service-token.")]
Database = Annotated[
    str,
    # A URL can hold a password, so the help never shows one.
    Option(metavar="URL", show_default=False, help="postgresql://user@host/name or sqlite:///path."),
]
PlannerAddress = Annotated[str, _address("The planner.")]
SchedulerAddress = Annotated[str, _address("The scheduler.")]
CompensationAddress = Annotated[str, _address("The compensation service.")]
Advertise = Annotated[str | None, _address("Where other replicas reach this one. Default: --listen.")]
Http = Annotated[str | None, _address("Where to serve the REST API and the console; '' for nowhere.")]
NatsPort = Annotated[
    int, Option(metavar="PORT", min=0, max=65535, help="For the nats-server that it starts; 0 for any.")
]
HealthListen = Annotated[str | None, _address("Also serve health here, in plaintext, for probes.")]
MetricsListen = Annotated[str | None, _address("Serve Prometheus metrics here, at /metrics.")]


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True)
class ProcessOptions:
    log_level: Annotated[LogLevel, Option(case_sensitive=False, help="The least that is logged.")] = (
        LogLevel.INFO
    )
    shutdown_delay_ms: Annotated[
        int, _number("After SIGTERM, keep serving this long while health says not serving.", 0)
    ] = 0
    metrics: MetricsListen = None
    metrics_ids: Annotated[
        int, _number("How many workflows, and how many node types, get metrics of their own.", 0)
    ] = METRICS_IDS


@dataclass(frozen=True)
class SecurityOptions(Security):
    service_token: Annotated[
        str | None,
        Option(
            metavar="TOKEN", help="Turns authentication on. The same for all services; prefer the variable."
        ),
    ] = field(default=None, repr=False)
    tls_cert: Annotated[Path | None, _file("This service's certificate. Turns TLS on.")] = None
    tls_key: Annotated[Path | None, _file("Its private key.")] = None
    tls_client_ca: Annotated[Path | None, _file("Require client certificates that this CA signed.")] = None
    tls_ca: Annotated[Path | None, _file("Trust this CA for other services, not the system's roots.")] = None
    tls_server_name: Annotated[
        str | None, Option(metavar="NAME", help="Expect this name in other services' certificates.")
    ] = None


@dataclass(frozen=True, repr=False)
class NatsOptions:
    """The fields of BusSettings. None leaves one at its default."""

    nats: Annotated[str | None, Option(metavar="URL", help="nats://host:port, or several with commas.")] = (
        None
    )
    nats_user: Annotated[str | None, Option(metavar="NAME", help="A NATS user.")] = None
    nats_password: Annotated[str | None, Option(metavar="TEXT", help="That user's password.")] = None
    nats_token: Annotated[str | None, Option(metavar="TOKEN", help="A NATS token.")] = None
    nats_credentials_file: Annotated[Path | None, _file("A NATS .creds file.")] = None
    nats_tls_ca: Annotated[Path | None, _file("Trust this CA for NATS.")] = None
    nats_tls_cert: Annotated[Path | None, _file("Show NATS this certificate.")] = None
    nats_tls_key: Annotated[Path | None, _file("Its private key.")] = None
    nats_max_age_s: Annotated[int | None, _number("How long a new stream keeps events.")] = None
    nats_max_bytes: Annotated[int | None, _number("How much a new stream keeps.")] = None
    nats_replicas: Annotated[int | None, _number("How many copies a new stream has.")] = None


@dataclass(frozen=True)
class SchedulerOptions:
    """None leaves a field of SchedulerSettings at its default."""

    retention: Annotated[
        str | None,
        Option(metavar="AGE", help="Delete runs that ended this long ago and owe nothing, as 30d."),
    ] = None
    sweep_ms: Annotated[int | None, _number("Between checks for children whose end was missed.", 0)] = None
    lease_ms: Annotated[int | None, _number("A silent replica loses its partitions after this.", 100)] = None
    worker_grace_ms: Annotated[int | None, _number("For workers to come back after a failover.", 0)] = None
    worker_heartbeat_ms: Annotated[int | None, _number("A worker silent for three of these is lost.")] = None
    max_live_runs: Annotated[int | None, _number("Runs in memory. One tenant gets half.", 2)] = None
    max_live_bytes: Annotated[int | None, _number("Bytes of those runs' logs.")] = None


LimitOptions: Any = make_dataclass(
    "LimitOptions",
    [
        (f"limit_{name}", Annotated[int, _number(f"The limit {name}.")], default)
        for name, default in asdict(DEFAULT_LIMITS).items()
    ],
    frozen=True,
)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each dataclass parameter as its fields, and hand the command the dataclass."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def flattened(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{member: given.pop(member) for member in group.__dataclass_fields__})
        command(**given)

    flattened.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    )
    flattened.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flattened
