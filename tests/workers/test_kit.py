"""The test kit runs a node as a worker does."""

import asyncio
import decimal
import sys

from flowkeel.sdk import node
from tests.sdk.harness import one_step


def test_an_exit_inside_gather_fails_the_attempt_and_the_tests_context_stays_its_own(flowkeel):
    async def library():
        sys.exit(4)

    @node("t.step")
    async def step():
        decimal.getcontext().prec = 2
        await asyncio.gather(library())

    precision = decimal.getcontext().prec
    flowkeel.register(one_step("t.step"), nodes=[step])
    assert "SystemExit(4)" in flowkeel.run("w").error.message
    assert decimal.getcontext().prec == precision
