"""Test workflows on the real engine, in this process, on a clock that skips ahead."""

from importlib import import_module
from typing import TYPE_CHECKING

from flowkeel.sdk.testing._clock import Deadlock

if TYPE_CHECKING:
    from flowkeel.sdk.testing._bench import Call
    from flowkeel.sdk.testing._run import SandboxRun
    from flowkeel.sdk.testing._sandbox import Sandbox

__all__ = ["Call", "Deadlock", "Sandbox", "SandboxRun"]

# These load the whole engine, which the clock alone does not need.
_ON_FIRST_USE = {"Call": "_bench", "Sandbox": "_sandbox", "SandboxRun": "_run"}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
