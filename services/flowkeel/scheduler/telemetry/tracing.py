"""One span for each run, from its start to its end, with its tasks and child runs beneath it.

A run outlives any process, so its span is never held open. Its ids follow from the run's, which lets
whichever replica owns the run name it as a parent, and whichever ends the run write it whole.
"""

from hashlib import sha256

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Tracer, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from flowkeel.engine.effects import RunTask, StartChild
from flowkeel.engine.state import RunState
from flowkeel.scheduler.runs.live_run import RunChange
from flowkeel.scheduler.telemetry.commit_hooks import ends_run

_extract = TraceContextTextMapPropagator().extract


class _IdsOfRun(IdGenerator):
    def __init__(self, run_id: str) -> None:
        self._digest = sha256(run_id.encode()).digest()

    def generate_trace_id(self) -> int:
        return int.from_bytes(self._digest[:16])

    def generate_span_id(self) -> int:
        return int.from_bytes(self._digest[16:24])


class RunSpans:
    def __init__(self, provider: TracerProvider) -> None:
        self._sampler = provider.sampler
        self._tracer = provider.get_tracer("flowkeel.scheduler")

    def committed(self, changes: list[RunChange], _seconds: float) -> None:
        """Called before the changes' effects are performed."""
        for change in changes:
            if change.run.state.publishes:
                self._adopt_work(change)
                if ends_run(change):
                    self._write(change)

    def _adopt_work(self, change: RunChange) -> None:
        traceparent = ""
        for effect in (*change.effects, *(change.reissued or ())):
            if isinstance(effect, RunTask | StartChild):
                traceparent = traceparent or self._traceparent(change.run.state)
                (effect if isinstance(effect, RunTask) else effect.start).traceparent = traceparent

    def _traceparent(self, state: RunState) -> str:
        ids, parent = _IdsOfRun(state.run_id), _parent(state)
        trace_id = get_current_span(parent).get_span_context().trace_id or ids.generate_trace_id()
        decision = self._sampler.should_sample(parent, trace_id, _name(state)).decision
        sampled = decision is Decision.RECORD_AND_SAMPLE
        return f"00-{trace_id:032x}-{ids.generate_span_id():016x}-{sampled:02x}"

    def _write(self, change: RunChange) -> None:
        state, summary, tracer = change.run.state, change.summary, self._tracer
        if not isinstance(tracer, Tracer):  # the SDK is disabled
            return
        tracer.id_generator = _IdsOfRun(state.run_id)
        span = tracer.start_span(
            _name(state),
            _parent(state),
            SpanKind.SERVER,
            {
                "flowkeel.tenant": change.run.tenant,
                "flowkeel.run_id": state.run_id,
                "flowkeel.workflow_id": state.program.workflow_id,
                "flowkeel.status": summary.status,
                "flowkeel.compensation_status": summary.compensation_status,
            },
            start_time=state.created_at_ms * 1_000_000,
        )
        if summary.status == "failed" and state.terminal:
            # Not its message, which may quote a user's value.
            span.set_attribute("error.type", state.terminal["error"]["code"])
            span.set_status(StatusCode.ERROR)
        span.end((summary.ended_at_ms or 0) * 1_000_000)


def _parent(state: RunState) -> Context:
    return _extract({"traceparent": state.traceparent, "tracestate": state.tracestate})


def _name(state: RunState) -> str:
    return f"run {state.program.workflow_id}"
