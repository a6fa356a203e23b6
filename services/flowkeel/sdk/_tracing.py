"""OpenTelemetry, used only when the program has already imported it, so it costs others nothing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from flowkeel.v1.worker_pb2 import Task

_API = "opentelemetry.trace"


def current_trace() -> dict[str, str]:
    """The current span's `traceparent` and `tracestate`, as far as it has them."""
    carrier: dict[str, str] = {}
    trace = sys.modules.get(_API)
    if trace is not None and trace.get_current_span() is not trace.INVALID_SPAN:
        _propagator().inject(carrier)
    return carrier


def trace_of(task: "Task") -> dict[str, str]:
    given = {"traceparent": task.traceparent, "tracestate": task.tracestate}
    return {name: value for name, value in given.items() if value}


def tracing_is_on() -> bool:
    trace = sys.modules.get(_API)
    return trace is not None and not isinstance(
        trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
    )


@contextmanager
def task_span(task: "Task") -> Iterator["Span"]:
    trace = sys.modules[_API]
    with _tracer(trace.get_tracer_provider()).start_as_current_span(
        task.type_id,
        _propagator().extract(trace_of(task)),
        trace.SpanKind.CONSUMER,
        {
            "flowkeel.run_id": task.run_id,
            "flowkeel.workflow_id": task.workflow_id,
            "flowkeel.node_id": task.node_id,
            "flowkeel.attempt": task.attempt,
            "flowkeel.effect_id": task.effect_id,
        },
        # An exception's text may hold a sensitive value.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        yield span


def mark_failed(span: "Span", code: str) -> None:
    span.set_attribute("error.type", code)
    span.set_status(sys.modules[_API].StatusCode.ERROR)


@lru_cache(maxsize=1)
def _tracer(provider: Any) -> Any:
    return provider.get_tracer("flowkeel.sdk")


@cache
def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()
