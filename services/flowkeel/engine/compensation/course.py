"""Following the course that the compensation service set, without asking it again."""

from flowkeel.engine.compensation.attempts import effect_of
from flowkeel.engine.compensation.events import announce
from flowkeel.engine.compensation.records import FOLLOWED
from flowkeel.engine.compensation.state import NO_COMPENSATION
from flowkeel.engine.effects import AskCompensationService
from flowkeel.engine.lifecycle import ending
from flowkeel.engine.step import Step
from flowkeel.model.compensation import STARTED, Announcement


def proceed(step: Step) -> None:
    """After any change: ask the service if it must decide, or else start what is next, or end."""
    compensation = step.state.compensation or NO_COMPENSATION
    if compensation.undecided:
        step.effects.append(AskCompensationService())
    elif compensation.course is None:
        return
    elif ordinals := list(compensation.ready):
        step.note(FOLLOWED, ordinals)
        for ordinal in ordinals:
            announce(step, compensation, Announcement(STARTED, ordinal))
            step.effects.append(effect_of(step.state, compensation, compensation.out[ordinal]))
    elif not compensation.tally.unfinished and (event := compensation.course.ending):
        step.note(FOLLOWED, [])
        announce(step, compensation, event)
        ending.finish(step)
