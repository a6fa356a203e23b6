"""One question in, one decision out. The same question always gets the same decision."""

import structlog

from flowkeel.compensation.actions import act
from flowkeel.compensation.attempts import advance, judge
from flowkeel.compensation.builder import DecisionBuilder
from flowkeel.compensation.conclusion import conclude
from flowkeel.compensation.ordering import plan
from flowkeel.model.compensation import PAUSED, Decision, Question
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.v1 import compensation_decisions_pb2 as pb
from flowkeel.wire.compensation import from_message, to_message

_log = structlog.get_logger()


async def answer_all(questions: list[pb.Question]) -> list[pb.Decision]:
    return list(map(answer, questions))


def answer(question: pb.Question) -> pb.Decision:
    """A question that cannot be answered holds up its own run only."""
    try:
        message: pb.Decision = to_message(_decide(from_message(question)))
    except Exception as error:
        _log.exception("a compensation question was not answered")
        cause = f"the compensation service could not decide: {error!r}"[:300]
        message = to_message(Decision(0, None, [], Failure("internal_error", cause)))
    return message


def _decide(question: Question) -> Decision:
    builder = DecisionBuilder(question)
    if question.unplanned is not None:
        plan(builder, question.unplanned)
    if question.cancelled:
        _take_cancel(builder)
    for entry in question.entries:
        if entry.failure_kind or (entry.succeeded_late and entry.state != "running"):
            judge(builder, entry)
    try:
        if question.action is not None:
            act(builder, question.action)
        if builder.change.terminated and not question.terminated:
            builder.change.resting = True
        else:
            advance(builder)
            conclude(builder)
    except FlowkeelError as refusal:
        return Decision(question.position, builder.change, [], refusal.as_failure())
    builder.change.entries = list(builder.changed.values())
    return builder.decision


def _take_cancel(builder: DecisionBuilder) -> None:
    """Attempts that are out finish, and open approvals stay open, whatever the policy."""
    policy = builder.question.policy.on_parent_cancel
    if policy == "continue" or not builder.tally.unfinished:
        return
    builder.change.hold = policy
    if policy == "pause":
        builder.announce(PAUSED)
