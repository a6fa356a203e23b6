"""A start that was accepted can be repeated, whatever the limits have since become."""

import pytest

from flowkeel.hosting.single_process import embedded
from flowkeel.model.limits import Limits
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.sdk import Client, FlowkeelError
from tests.gateway.support import ECHO


@pytest.mark.parametrize("value", ["x" * 5000, [[[[[[["deep"] * 9]]]]]]], ids=["bytes", "depth"])
async def test_a_keyed_repeat_gets_its_run_after_a_limit_is_lowered(tmp_path, value):
    url, inputs = f"sqlite://{tmp_path}/flowkeel.db", {"v": value}
    async with embedded(url) as engine, Client(engine.address) as client:
        await client.register(ECHO)
        first = await client.run("echo", inputs, idempotency_key="paid")

    lowered = SchedulerSettings(limits=Limits(value_bytes=2000, value_depth=5))
    async with embedded(url, settings=lowered) as engine, Client(engine.address) as client:
        assert await client.run("echo", inputs, idempotency_key="paid") == first
        for key, code in (("paid", "idempotency_key_mismatch"), ("new", "payload_too_large")):
            with pytest.raises(FlowkeelError) as refused:
                await client.start("echo", inputs | {"other": 1}, idempotency_key=key)
            assert refused.value.code == code
