"""The client for programs without an event loop: each method hands `Client`'s to a background thread."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine, Iterator
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar

from flowkeel.sdk._client import Client

Result = TypeVar("Result")

_starting = threading.Lock()


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    """One for the process, since gRPC wakes every loop that uses it for each message."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="flowkeel-client", daemon=True).start()
    return loop


def _wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    with _starting:
        loop = _background_loop()
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # Ctrl-C must not leave the call retrying unseen


def _blocking_twin(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: "BlockingClient", /, *args: Any, **kwargs: Any) -> Any:
        return self._wait_for(method(self._client, *args, **kwargs))

    def iterate(self: "BlockingClient", /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        # If this is dropped early, the background loop finalises `items`, which ends the stream.
        items = method(self._client, *args, **kwargs)

        async def following() -> Any:
            return await anext(items, None)

        while (item := self._wait_for(following())) is not None:
            yield item

    return wraps(method)(iterate if inspect.isasyncgenfunction(method) else call)


if TYPE_CHECKING:
    # A stub with the signatures of the methods that are made below. `make gen` writes it.
    from flowkeel._blocking_calls import BlockingCalls
else:

    class BlockingCalls:
        @wraps(Client.__init__)
        def __init__(self, /, *args, **kwargs):
            self._client = Client(*args, **kwargs)

    for _name, _method in inspect.getmembers(Client, inspect.isfunction):
        if not _name.startswith("_"):
            setattr(BlockingCalls, _name, _blocking_twin(_method))


class BlockingClient(BlockingCalls):
    """`Client`'s arguments and methods, without `await`. Any number of threads may share one."""

    _client: Client
    _wait_for = staticmethod(_wait_for)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        return self._client.address
