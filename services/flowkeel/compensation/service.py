"""UnwindService over gRPC."""

from collections.abc import AsyncIterator

import structlog

from flowkeel.compensation.decide import answer
from flowkeel.model.compensation import Decision, encode_message
from flowkeel.model.errors import Failure
from flowkeel.store.migrations import FORMAT_VERSION, require_same_format
from flowkeel.v1 import internal_pb2

_log = structlog.get_logger()


class Decider:
    async def decide(
        self, requests: AsyncIterator[internal_pb2.DecideRequest], caller: object
    ) -> AsyncIterator[internal_pb2.DecideResponse]:
        async for request in requests:
            require_same_format(request.format)
            decisions = [_answer_alone(each) for each in request.questions]
            yield internal_pb2.DecideResponse(decisions=decisions, format=FORMAT_VERSION)


def _answer_alone(question: bytes) -> bytes:
    """A question that cannot be answered holds up its own run only."""
    try:
        return answer(question)
    except Exception as error:
        _log.exception("unwind question not answered")
        failure = Failure("internal_error", f"the compensation service could not decide: {error!r}"[:300])
        return encode_message(Decision(0, None, [], failure))
