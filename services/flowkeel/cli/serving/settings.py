"""From options to each service's settings."""

from dataclasses import asdict
from typing import Any

from flowkeel.bus.open import BusSettings
from flowkeel.cli.options import invalid, seconds
from flowkeel.cli.serving.options import NatsOptions, SchedulerOptions, SecurityOptions
from flowkeel.model.limits import Limits
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.serving.server import ServerSettings
from flowkeel.serving.tls import ServerTls, check_ca, check_pair
from flowkeel.wire.channels import Endpoint, Tls


def _given(options: Any) -> dict[str, Any]:
    return {name: value for name, value in asdict(options).items() if value is not None}


def limits_of(options: Any) -> Limits:
    return Limits(**{name.removeprefix("limit_"): value for name, value in asdict(options).items()})


def server_settings(listen: str, security: SecurityOptions, health_listen: str | None) -> ServerSettings:
    return ServerSettings(listen, server_tls(security), health_listen)


def server_tls(security: SecurityOptions) -> ServerTls | None:
    if security.tls_cert and security.tls_key:
        return ServerTls(security.tls_cert, security.tls_key, security.tls_client_ca)
    if security.tls_cert or security.tls_key or security.tls_client_ca:
        raise invalid("serving TLS needs both --tls-cert and --tls-key")
    return None


def endpoint(address: str, security: SecurityOptions) -> Endpoint:
    """How this service calls another: over TLS if it has any TLS setting, showing its own certificate."""
    own = server_tls(security)
    if own:
        check_pair(own.certificate, own.key)
    if security.tls_ca:
        check_ca(security.tls_ca)
    tls = Tls(security.tls_ca, security.tls_cert, security.tls_key, security.tls_server_name)
    return Endpoint(address, security.service_token, None if tls == Tls() else tls)


def bus_settings(options: NatsOptions) -> BusSettings:
    given = {name.removeprefix("nats_"): value for name, value in _given(options).items()}
    return BusSettings(url=given.pop("nats", None), **given)


def scheduler_settings(
    options: SchedulerOptions, limits: Limits, security: SecurityOptions
) -> SchedulerSettings:
    """All but the endpoints, which are known once the server has its port."""
    given = _given(options)
    if "retention" in given:
        given["retention_ms"] = round(seconds(given.pop("retention"), "--retention") * 1000)
        if not given["retention_ms"]:
            raise invalid("--retention: expected an age above zero; leave it out to keep runs for ever")
    return SchedulerSettings(
        limits=limits, authentication_required=security.service_token is not None, **given
    )
