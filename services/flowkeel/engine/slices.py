"""Pure work that grows with a run's size, written so that the shell can pause it."""

from collections.abc import Generator
from typing import TypeVar

Result = TypeVar("Result")

# It yields wherever it may be paused, and says how much work comes next. Applying one record counts as 1.
Sliced = Generator[int, None, Result]
