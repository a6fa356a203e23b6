"""One question in, one decision out. The same question always gets the same decision."""

from flowkeel.compensation.actions import act
from flowkeel.compensation.attempts import advance, judge
from flowkeel.compensation.draft import DecisionBuilder
from flowkeel.compensation.ordering import plan
from flowkeel.compensation.rollup import conclude
from flowkeel.model.compensation import PAUSED, Decision, decode_question, encode_message
from flowkeel.model.errors import FlowkeelError


def answer(question: bytes) -> bytes:
    return encode_message(_decide(DecisionBuilder(decode_question(question))))


def _decide(draft: DecisionBuilder) -> Decision:
    question = draft.question
    if question.unplanned is not None:
        plan(draft, question.unplanned)
    if question.cancelled:
        _take_cancel(draft)
    for entry in question.entries:
        if entry.failure_kind or (entry.succeeded_late and entry.state != "running"):
            judge(draft, entry)
    try:
        if question.request is not None:
            act(draft, question.request)
        if draft.change.terminated and not question.terminated:
            draft.change.resting = True
        else:
            advance(draft)
            conclude(draft)
    except FlowkeelError as refusal:
        return Decision(question.position, draft.change, [], refusal.as_failure())
    draft.change.entries = list(draft.changed.values())
    return draft.decision


def _take_cancel(draft: DecisionBuilder) -> None:
    """Attempts that are out finish, and open approvals stay open, whatever the policy."""
    policy = draft.question.policy.on_parent_cancel
    if policy == "continue" or not (draft.tally.pending or draft.tally.active):
        return
    draft.change.hold = policy
    if policy == "pause":
        draft.announce(PAUSED)


async def answer_all(questions: list[bytes]) -> list[bytes]:
    """The service without a server, for a scheduler in the same process."""
    return list(map(answer, questions))
