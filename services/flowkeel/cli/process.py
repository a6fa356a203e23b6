"""The event loop and collector settings of commands that run users' nodes."""

import asyncio
import gc
from collections.abc import Coroutine
from typing import Any, TypeVar

from flowkeel.cli.hosting.process import _GC_THRESHOLDS, _loop_factory

Result = TypeVar("Result")


def run_on_fast_loop(coroutine: Coroutine[Any, Any, Result]) -> Result:
    with asyncio.Runner(loop_factory=_loop_factory()) as runner:
        return runner.run(coroutine)


def tune_collector() -> None:
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)
