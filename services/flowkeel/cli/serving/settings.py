"""From options to each service's settings."""

from dataclasses import asdict
from typing import Any

from flowkeel.bus.open import BusSettings
from flowkeel.cli.options import invalid, seconds
from flowkeel.cli.serving.options import NatsOptions, SchedulerOptions, SecurityOptions
from flowkeel.model.limits import Limits
from flowkeel.scheduler.settings import SchedulerSettings


def _given(options: Any) -> dict[str, Any]:
    return {name: value for name, value in asdict(options).items() if value is not None}


def limits_of(options: Any) -> Limits:
    return Limits(**{name.removeprefix("limit_"): value for name, value in asdict(options).items()})


def bus_settings(options: NatsOptions) -> BusSettings:
    given = {name.removeprefix("nats_"): value for name, value in _given(options).items()}
    return BusSettings(url=given.pop("nats", None), **given)


def scheduler_settings(
    options: SchedulerOptions, limits: Any, security: SecurityOptions
) -> SchedulerSettings:
    """All but the endpoints, which are known once the server has its port."""
    given = _given(options)
    if "retention" in given:
        given["retention_ms"] = round(seconds(given.pop("retention"), "--retention") * 1000)
        if not given["retention_ms"]:
            raise invalid("--retention: expected an age above zero; leave it out to keep runs for ever")
    return SchedulerSettings(
        limits=limits_of(limits), authentication_required=security.service_token is not None, **given
    )
