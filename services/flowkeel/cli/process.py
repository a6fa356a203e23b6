"""The event loop and collector settings of commands that run users' nodes."""

from flowkeel.cli.hosting.process import run_on_fast_loop, tune_collector

__all__ = ["run_on_fast_loop", "tune_collector"]
