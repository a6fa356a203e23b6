"""Sending spans where the standard OTEL_ variables say. Unless they ask for it, nothing is imported."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points, version
from typing import Any, Final

import structlog

from flowkeel.model.errors import FlowkeelError

_OTLP: Final = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_LAST_SPANS_S: Final = 3.0

log = structlog.get_logger()


def installed_provider() -> Any:
    """The program's tracer provider, if it has set one of the OpenTelemetry SDK's."""
    sdk = sys.modules.get("opentelemetry.sdk.trace")
    provider = sdk and sys.modules["opentelemetry.trace"].get_tracer_provider()
    return provider if sdk and isinstance(provider, sdk.TracerProvider) else None


@contextmanager
def exporting_traces(service: str) -> Iterator[None]:
    """Leaving sends the spans that are left. A provider that a file of nodes has set is kept."""
    names = _exporter_names()
    provider = _provider(service, names) if names and not installed_provider() else None
    try:
        yield
    finally:
        if provider:
            # If its collector is unreachable, the SDK would hold up the exit for half a minute.
            leaving = threading.Thread(target=provider.shutdown, daemon=True)
            leaving.start()
            leaving.join(_LAST_SPANS_S)


def _exporter_names() -> list[str]:
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return []
    given = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp_setting("ENDPOINT") else "")
    names = [name for name in map(str.strip, given.lower().split(",")) if name not in ("", "none")]
    return [_otlp_exporter() if name == "otlp" else name for name in names]


def _otlp_setting(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


def _otlp_exporter() -> str:
    protocol = _otlp_setting("PROTOCOL") or "http/protobuf"
    if protocol not in _OTLP:
        raise FlowkeelError(
            "validation_error", f"expected an OTLP protocol of {' or '.join(_OTLP)}, found {protocol!r}"
        )
    return _OTLP[protocol]


def _provider(service: str, names: list[str]) -> Any:
    exporters = entry_points(group="opentelemetry_traces_exporter")
    if missing := [name for name in names if name not in exporters.names]:
        # Clusters hand these variables to every pod, so they are no reason to stay down.
        log.warning("traces are not exported: install flowkeel[otel]", missing_exporters=missing)
        return None
    from opentelemetry import trace
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    ours = Resource.create({"service.name": f"flowkeel-{service}", "service.version": version("flowkeel")})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    for name in names:
        provider.add_span_processor(BatchSpanProcessor(exporters[name].load()()))
    trace.set_tracer_provider(provider)
    return provider
