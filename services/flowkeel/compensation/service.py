"""The compensation service's gRPC endpoint."""

from collections.abc import AsyncIterator

from flowkeel.compensation.decide import answer
from flowkeel.store.migrations import FORMAT_VERSION, require_same_format
from flowkeel.v1.internal_pb2 import DecideRequest, DecideResponse


class Decider:
    async def decide(
        self, requests: AsyncIterator[DecideRequest], caller: object
    ) -> AsyncIterator[DecideResponse]:
        async for request in requests:
            require_same_format(request.format)
            yield DecideResponse(decisions=map(answer, request.questions), format=FORMAT_VERSION)
