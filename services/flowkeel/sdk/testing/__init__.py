"""Test workflows on the real engine, in this process, on a clock that skips ahead."""
