"""What a person can do to a run. Each is one call, which the engine takes or refuses."""

from collections.abc import Awaitable, Callable
from typing import Final

from starlette.responses import Response

from flowkeel.gateway.console import links
from flowkeel.gateway.console.requests import ConsoleRequest, see
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import Json
from flowkeel.sdk._client.compensation import ActionOptions


async def act(request: ConsoleRequest) -> Response:
    action = _ACTIONS.get(request.http.path_params["action"])
    if action is None:
        raise FlowkeelError("not_found", f"expected one of these actions: {', '.join(_ACTIONS)}")
    await action(request)
    return Response(status_code=204)


async def resume_failed(request: ConsoleRequest) -> Response:
    return see(links.run((await request.client.fork(request.run_id, "resume")).run_id))


def _bound(request: ConsoleRequest) -> ActionOptions:
    """Bind an action to the plan version on the operator's screen, and to one sending of the form."""
    return {
        "justification": request.text("justification"),
        "plan_version": request.number("plan_version"),
        "request_id": request.text("request_id"),
    }


async def _resolve(request: ConsoleRequest, value: Json) -> None:
    if not request.text("interrupt"):
        raise FlowkeelError("validation_error", "interrupt: expected the id of the question to answer")
    await request.client.answer(request.run_id, request.text("interrupt"), value, request.text("request_id"))


async def _vote(request: ConsoleRequest) -> None:
    action, comment = request.text("action"), request.text("justification")
    value: Json = {"action": action}
    if action == "refine":
        value["refineFeedback"] = {"scope": "whole", "text": comment}
    elif comment:
        value["feedback"] = comment
    if action == "edit-accept":
        value["editedArtifactData"] = request.json("artifact", "the edited artifact")
    if (edits := request.number("edits")) is not None:
        value["editsSeen"] = edits
    await _resolve(request, value)


async def _substitute(request: ConsoleRequest) -> None:
    inputs = request.json("inputs", "the inputs") if request.text("inputs").strip() else None
    await request.client.substitute_compensation(
        request.run_id,
        request.number("ordinal"),
        type_id=request.text("type").strip(),
        inputs=inputs,
        **_bound(request),
    )


async def _confirm(request: ConsoleRequest) -> None:
    await request.client.confirm_effect(
        request.run_id,
        outputs=request.json("outputs", "the outputs") if request.text("outputs").strip() else None,
        effect_id=request.text("effect"),
        hold=bool(request.text("hold")),
        **_bound(request),
    )


_ACTIONS: Final[dict[str, Callable[[ConsoleRequest], Awaitable[object]]]] = {
    "cancel": lambda request: request.client.cancel(request.run_id, reason=request.text("justification")),
    "retry-run": lambda request: request.client.retry(request.run_id),
    "end": lambda request: request.client.cancel(
        request.run_id, reason=request.text("justification"), keep_effects=True
    ),
    "pause": lambda request: request.client.pause(request.run_id, reason=request.text("justification")),
    "resume": lambda request: request.client.resume(request.run_id, reason=request.text("justification")),
    "signal": lambda request: request.client.signal(
        request.run_id,
        request.text("name"),
        request.json("value", "the payload"),
        signal_id=request.text("request_id"),
    ),
    "vote": _vote,
    "clarify": lambda request: _resolve(request, {"answers": request.values()}),
    "answer": lambda request: _resolve(request, request.json("value", "the answer")),
    "undo": lambda request: request.client.request_compensation(request.run_id, **_bound(request)),
    "retry": lambda request: request.client.retry_compensation(
        request.run_id, request.number("ordinal"), **_bound(request)
    ),
    "skip": lambda request: request.client.skip_compensation(
        request.run_id, request.number("ordinal"), **_bound(request)
    ),
    "substitute": _substitute,
    "confirm": _confirm,
    "dismiss": lambda request: request.client.dismiss_effect(
        request.run_id, effect_id=request.text("effect"), hold=bool(request.text("hold")), **_bound(request)
    ),
    "terminate": lambda request: request.client.terminate_compensation(request.run_id, **_bound(request)),
}
