"""The `flowkeel` fixture. Every pytest run beside this package loads it, so it imports nothing until used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from flowkeel.sdk.testing import Sandbox


@pytest.fixture
def flowkeel() -> Iterator["Sandbox"]:
    """An empty Flowkeel engine in this process, on a clock that skips ahead."""
    from flowkeel.sdk.testing import Sandbox

    with Sandbox() as sandbox:
        yield sandbox
