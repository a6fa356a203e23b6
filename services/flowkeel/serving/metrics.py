"""What a process offers to a scrape. It imports nothing, so it costs nothing while metrics are off."""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from prometheus_client.core import Metric


class Metrics:
    """Sources are read on the event loop, so they need no locks. Refreshes are awaited first."""

    def __init__(self, max_ids: int) -> None:
        self.max_ids = max_ids
        self.sources: list[Callable[[], Iterable[Metric]]] = []
        self.refreshes: list[Callable[[], Awaitable[None]]] = []
        self.is_ready: Callable[[], bool] | None = None  # for /readyz, in a process with no other port


# None unless the process serves metrics, and then nothing is measured.
active: Final[ContextVar[Metrics | None]] = ContextVar("metrics", default=None)
