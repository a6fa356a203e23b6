"""What a person can do to a run. Each is one call, which the engine takes or refuses."""

from collections.abc import Awaitable, Callable
from typing import Final

from starlette.responses import Response

from flowkeel.gateway.console import links
from flowkeel.gateway.console.visit import Visit, see
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import Json
from flowkeel.sdk._client.compensation import ActionOptions


async def act(visit: Visit) -> Response:
    action = _ACTIONS.get(visit.request.path_params["action"])
    if action is None:
        raise FlowkeelError("not_found", f"expected one of these actions: {', '.join(_ACTIONS)}")
    await action(visit)
    return Response(status_code=204)


async def resume_failed(visit: Visit) -> Response:
    return see(links.run((await visit.engine.fork(visit.run_id, "resume")).run_id))


def _bound(visit: Visit) -> ActionOptions:
    """To the plan that the operator was looking at, and to one sending of the form."""
    return {
        "justification": visit.text("justification"),
        "plan_version": visit.number("plan_version"),
        "request_id": visit.text("request_id"),
    }


async def _resolve(visit: Visit, value: Json) -> None:
    if not visit.text("interrupt"):
        raise FlowkeelError("validation_error", "interrupt: expected the id of the question to answer")
    await visit.engine.answer(visit.run_id, visit.text("interrupt"), value, visit.text("request_id"))


async def _vote(visit: Visit) -> None:
    action, comment = visit.text("action"), visit.text("justification")
    value: Json = {"action": action}
    if action == "refine":
        value["refineFeedback"] = {"scope": "whole", "text": comment}
    elif comment:
        value["feedback"] = comment
    if action == "edit-accept":
        value["editedArtifactData"] = visit.json("artifact", "the edited artifact")
    if (edits := visit.number("edits")) is not None:
        value["editsSeen"] = edits
    await _resolve(visit, value)


async def _substitute(visit: Visit) -> None:
    inputs = visit.json("inputs", "the inputs") if visit.text("inputs").strip() else None
    await visit.engine.substitute_compensation(
        visit.run_id,
        visit.number("ordinal"),
        type_id=visit.text("type").strip(),
        inputs=inputs,
        **_bound(visit),
    )


async def _confirm(visit: Visit) -> None:
    await visit.engine.confirm_effect(
        visit.run_id,
        outputs=visit.json("outputs", "the outputs") if visit.text("outputs").strip() else None,
        effect_id=visit.text("effect"),
        hold=bool(visit.text("hold")),
        **_bound(visit),
    )


_ACTIONS: Final[dict[str, Callable[[Visit], Awaitable[object]]]] = {
    "cancel": lambda visit: visit.engine.cancel(visit.run_id, reason=visit.text("justification")),
    "retry-run": lambda visit: visit.engine.retry(visit.run_id),
    "end": lambda visit: visit.engine.cancel(
        visit.run_id, reason=visit.text("justification"), keep_effects=True
    ),
    "pause": lambda visit: visit.engine.pause(visit.run_id, reason=visit.text("justification")),
    "resume": lambda visit: visit.engine.resume(visit.run_id, reason=visit.text("justification")),
    "signal": lambda visit: visit.engine.signal(
        visit.run_id,
        visit.text("name"),
        visit.json("value", "the payload"),
        signal_id=visit.text("request_id"),
    ),
    "vote": _vote,
    "clarify": lambda visit: _resolve(visit, {"answers": visit.values()}),
    "answer": lambda visit: _resolve(visit, visit.json("value", "the answer")),
    "undo": lambda visit: visit.engine.request_compensation(visit.run_id, **_bound(visit)),
    "retry": lambda visit: visit.engine.retry_compensation(
        visit.run_id, visit.number("ordinal"), **_bound(visit)
    ),
    "skip": lambda visit: visit.engine.skip_compensation(
        visit.run_id, visit.number("ordinal"), **_bound(visit)
    ),
    "substitute": _substitute,
    "confirm": _confirm,
    "dismiss": lambda visit: visit.engine.dismiss_effect(
        visit.run_id, effect_id=visit.text("effect"), hold=bool(visit.text("hold")), **_bound(visit)
    ),
    "terminate": lambda visit: visit.engine.terminate_compensation(visit.run_id, **_bound(visit)),
}
