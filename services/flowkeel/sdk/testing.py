"""Test workflows on the real engine, in this process, on a clock that skips ahead."""

from flowkeel.testing.clock import Deadlock
from flowkeel.testing.fake_worker import Call
from flowkeel.testing.run import SandboxRun
from flowkeel.testing.sandbox import Sandbox

__all__ = ["Call", "Deadlock", "Sandbox", "SandboxRun"]
