"""The client for programs without an event loop: each method hands `Client`'s to a background thread."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from flowkeel.sdk._client import Client

Arguments = ParamSpec("Arguments")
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


def _constructor(
    make: Callable[Arguments, Client],
) -> Callable[Concatenate["BlockingClient", Arguments], None]:
    @wraps(Client.__init__)
    def construct(self: "BlockingClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        self._client = make(*args, **kwargs)

    return construct


def _blocking(
    method: Callable[Concatenate[Client, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate["BlockingClient", Arguments], Result]:
    @wraps(method)
    def call(self: "BlockingClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self._wait_for(method(self._client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[Client, Arguments], AsyncIterator[Result]],
) -> Callable[Concatenate["BlockingClient", Arguments], Iterator[Result]]:
    @wraps(method)
    def iterate(
        self: "BlockingClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Iterator[Result]:
        # If this is dropped early, the background loop finalises `items`, which ends the stream.
        items = method(self._client, *args, **kwargs)

        async def following() -> Result | None:
            return await anext(items, None)

        while (item := self._wait_for(following())) is not None:
            yield item

    return iterate


class BlockingClient:
    """`Client`'s arguments and methods, without `await`. Any number of threads may share one."""

    _client: Client
    _wait_for = staticmethod(_wait_for)

    __init__ = _constructor(Client)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        return self._client.address

    close = _blocking(Client.close)

    register = _blocking(Client.register)
    validate = _blocking(Client.validate)
    get_workflow = _blocking(Client.get_workflow)
    list_workflows = _blocking(Client.list_workflows)
    list_workflow_versions = _blocking(Client.list_workflow_versions)
    get_plan = _blocking(Client.get_plan)
    declare_node_types = _blocking(Client.declare_node_types)
    list_node_types = _blocking(Client.list_node_types)

    start = _blocking(Client.start)
    run = _blocking(Client.run)
    result = _blocking(Client.result)
    get_run = _blocking(Client.get_run)
    list_runs = _blocking(Client.list_runs)
    events = _iterating(Client.events)
    list_events = _blocking(Client.list_events)
    get_effects = _blocking(Client.get_effects)
    get_ancestry = _blocking(Client.get_ancestry)

    cancel = _blocking(Client.cancel)
    cancel_many = _blocking(Client.cancel_many)
    pause = _blocking(Client.pause)
    resume = _blocking(Client.resume)
    retry = _blocking(Client.retry)
    signal = _blocking(Client.signal)
    fork = _blocking(Client.fork)
    resolve = _blocking(Client.resolve)

    list_owed = _blocking(Client.list_owed)
    get_compensation = _blocking(Client.get_compensation)
    request_compensation = _blocking(Client.request_compensation)
    retry_compensation = _blocking(Client.retry_compensation)
    skip_compensation = _blocking(Client.skip_compensation)
    substitute_compensation = _blocking(Client.substitute_compensation)
    terminate_compensation = _blocking(Client.terminate_compensation)
    confirm_effect = _blocking(Client.confirm_effect)
    dismiss_effect = _blocking(Client.dismiss_effect)
    list_audit = _blocking(Client.list_audit)

    get_capabilities = _blocking(Client.get_capabilities)
    republish_events = _iterating(Client.republish_events)
    list_schedules = _blocking(Client.list_schedules)
    pause_schedule = _blocking(Client.pause_schedule)
    resume_schedule = _blocking(Client.resume_schedule)
    create_key = _blocking(Client.create_key)
    list_keys = _blocking(Client.list_keys)
    revoke_key = _blocking(Client.revoke_key)
    who_am_i = _blocking(Client.who_am_i)
