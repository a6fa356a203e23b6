"""How a failed run's effects pass to the fork that resumes it.

The fork is made first, and does nothing until its source has answered its claim. So a resume that is
refused, or cut short, before the fork exists leaves the source as it was, and once it exists the fork
repeats its claim after any crash.
"""

from typing import Final

from flowkeel.engine.commands import ReserveResume
from flowkeel.engine.compensation.state import NO_COMPENSATION, compensation_of
from flowkeel.engine.effects import Send
from flowkeel.engine.lifecycle import ending
from flowkeel.engine.state import RunState, StopCause
from flowkeel.engine.step import Applier, Step
from flowkeel.model.errors import Failure
from flowkeel.model.records import Record

CLAIM_KEY: Final = "resume"

_ANSWERED: Final = "unwind.resume-answered"
_REFUSED: Final = "unwind.resume-refused"


def claim(state: RunState) -> Send:
    resumer = (state.compensation or NO_COMPENSATION).resumer
    return Send(state.source_id, ReserveResume(state.run_id, resumer), CLAIM_KEY)


def take_answer(step: Step, refusal: Failure | None) -> None:
    if step.state.awaits_source:
        step.note(_ANSWERED, refusal is None)
        if refusal is not None:
            ending.stop(step, StopCause("cancel", reason=f"the resume was refused: {refusal.message}"))


def refused_resumes(source: RunState) -> list[str]:
    return (source.compensation or NO_COMPENSATION).refused_resumes


def refuse_resume(step: Step, fork_id: str) -> None:
    """The refusal is final, since that fork ends on hearing it. A later resume makes a new fork."""
    step.note(_REFUSED, fork_id)


def is_unsettled_resume(state: RunState) -> bool:
    """The effects in its log are not its own, so nothing can be built on it."""
    return state.awaits_source or (state.compensation or NO_COMPENSATION).disowned


def _apply_answered(state: RunState, record: Record) -> None:
    state.awaits_source = False
    compensation_of(state).disowned = not record.private


def _apply_refused(state: RunState, record: Record) -> None:
    compensation_of(state).refused_resumes.append(record.private)


APPLIERS: Final[dict[str, Applier]] = {_ANSWERED: _apply_answered, _REFUSED: _apply_refused}
