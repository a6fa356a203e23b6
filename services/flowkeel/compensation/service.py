"""The compensation service's gRPC endpoint."""

from flowkeel.compensation.decide import answer
from flowkeel.store.migrations import FORMAT_VERSION, require_same_format
from flowkeel.v1.internal_pb2 import DecideRequest, DecideResponse


class Decider:
    async def decide(self, request: DecideRequest, caller: object) -> DecideResponse:
        require_same_format(request.format)
        return DecideResponse(decisions=map(answer, request.questions), format=FORMAT_VERSION)
