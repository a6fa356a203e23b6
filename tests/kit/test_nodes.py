"""Real nodes, mocks and injected failures."""

import asyncio
import subprocess
import sys
from datetime import timedelta
from unittest.mock import AsyncMock, Mock

import pytest

from flowkeel.sdk import FlowkeelError, NodeError, TaskContext
from flowkeel.sdk.testing import Sandbox
from tests.kit import shop
from tests.kit.shop import TRIAL, charging, core, flow, shipping


def test_a_saga_with_a_long_wait_and_a_failing_step(flowkeel):
    flowkeel.register(TRIAL, nodes=shop)
    flowkeel.fail("ship", "no_courier")
    run = flowkeel.run("flow")
    assert (run.status, run.failed_node_id, run.error.code) == ("failed", "ship", "no_courier")
    assert (run.completed, run.undone) == (["charge", "trial"], ["charge"])
    assert run.elapsed == timedelta(days=30)
    (refund,) = flowkeel.calls("shop.refund")
    assert refund.inputs == {"payment": "paid-250"}
    assert refund.forward_effect_id == run.nodes["charge"].outputs["key"]
    assert repr(run) == "<flow failed at ship: no_courier: the test made it fail; undo completed>"


def test_mocks_alone_are_enough(flowkeel):
    flowkeel.mock("shop.charge", lambda cents: {"payment": cents + 1})
    flowkeel.mock("shop.refund")
    flowkeel.mock("shop.ship", "by type")
    flowkeel.register(TRIAL)
    run = flowkeel.run("flow")
    assert (run.nodes["charge"].outputs, run.outputs["ship"]) == ({"payment": 251}, "by type")
    flowkeel.mock("ship", "by id")
    assert flowkeel.run("flow").outputs["ship"] == "by id"


def test_retries_back_off_on_the_virtual_clock(flowkeel):
    flowkeel.register(flow(shipping(retry={"maxAttempts": 4, "backoffMs": 60_000})), nodes=shop)
    flowkeel.fail("ship", NodeError("busy", retryable=True), times=2)
    began = flowkeel.now
    assert flowkeel.run("flow").status == "completed"
    assert [(call.attempt, (call.at - began).seconds) for call in flowkeel.calls()] == [
        (1, 0),
        (2, 60),
        (3, 180),
    ]


def test_any_other_exception_leaves_the_outcome_unknown(flowkeel):
    flowkeel.register(TRIAL, nodes=shop)
    flowkeel.fail("charge", ConnectionError("reset"))
    run = flowkeel.run("flow")
    assert run.compensation_status == "manual"
    assert [entry.outcome_unknown for entry in run.compensation.entries] == [True]


@pytest.mark.parametrize(("minutes", "status"), [(4, "completed"), (6, "failed")])
def test_a_slow_node_meets_its_timeout(flowkeel, minutes, status):
    flowkeel.register(flow(shipping(timeoutMs=300_000)), nodes=shop)
    flowkeel.delay("ship", minutes=minutes)
    run = flowkeel.run("flow")
    assert (run.status, run.elapsed) == (status, timedelta(minutes=min(minutes, 5)))


def test_a_cancel_stops_a_node_in_flight(flowkeel):
    flowkeel.register(flow(charging(), shipping()), nodes=shop)
    flowkeel.delay("ship", hours=1)
    run = flowkeel.start("flow")
    assert run.nodes["ship"].status == "running"
    assert (run.cancel().status, run.undone, run.elapsed) == ("cancelled", ["charge"], timedelta())


def test_one_item_of_a_map_fails(flowkeel):
    each = core("each", "map", items="[1, 2, 3]", typeId="shop.ship", maxParallel=1)
    flowkeel.register(flow(each), nodes=shop)
    flowkeel.fail("each", item=1)
    assert flowkeel.run("flow").status == "failed"
    assert [call.item for call in flowkeel.calls("each")] == [0, 1]


def test_an_async_node_has_real_sockets_and_streams(flowkeel):
    async def echo(task: TaskContext):
        async def greet(_, writer):
            await asyncio.sleep(0.01)
            writer.write(b"hello")
            writer.close()

        async with await asyncio.start_server(greet, "127.0.0.1", 0) as server, asyncio.timeout(30):
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            await task.stream((await reader.read()).decode())
            writer.close()

    flowkeel.register(flow(shipping(timeoutMs=1)), nodes=shop)
    flowkeel.mock("ship", echo)
    run = flowkeel.run("flow")
    assert (run.status, run.chunks) == ("completed", ["hello"])


def test_http_is_never_sent_unless_asked_for(flowkeel):
    flowkeel.register(flow(core("call", "http", url="http://127.0.0.1/unused")))
    with pytest.raises(LookupError, match=r"nothing serves core\.http, which call needs"):
        flowkeel.run("flow")
    flowkeel.mock("call", lambda url: {"status": 200, "body": url})
    assert flowkeel.run("flow").outputs["call"]["body"].endswith("/unused")


def test_a_failed_assertion_in_a_mock_fails_the_test(flowkeel):
    def ship(address):
        assert address == "work"

    flowkeel.register(flow(shipping()), nodes=shop)
    flowkeel.mock("ship", ship)
    with pytest.raises(AssertionError, match="work"):
        flowkeel.run("flow")


def test_a_misspelt_target_is_refused_before_anything_runs(flowkeel):
    flowkeel.mock("shop.chrage")
    flowkeel.register(TRIAL, nodes=shop)
    with pytest.raises(FlowkeelError, match=r'did you mean "shop\.charge"'):
        flowkeel.run("flow")
    assert not flowkeel.calls()
    with pytest.raises(FlowkeelError, match="found 'trial'"):
        flowkeel.calls("trial")


def test_a_bad_definition_is_refused_by_the_planner(flowkeel):
    with pytest.raises(FlowkeelError) as refused:
        flowkeel.register(
            flow({"id": "charge", "typeId": "shop.charge", "config": {"cents": "x"}}), nodes=shop
        )
    assert [issue.path for issue in refused.value.issues] == ["nodes[0].config.cents"]


def test_a_type_that_nothing_serves_is_refused_with_what_to_do(flowkeel):
    with pytest.raises(FlowkeelError) as refused:
        flowkeel.register(TRIAL)
    assert "mock it before `register`" in refused.value.__notes__[-1]


def test_a_misspelt_mock_stops_a_run_that_other_code_starts(flowkeel):
    flowkeel.register(TRIAL, nodes=shop)
    flowkeel.mock("shop.chrage")
    with pytest.raises(FlowkeelError, match="did you mean"):
        flowkeel.client.run("flow")


@pytest.mark.parametrize("kind", [Mock, AsyncMock])
def test_the_standard_mocks_stand_in_for_a_node_named_by_its_function(flowkeel, kind):
    charge = kind(return_value={"payment": "p-1"})
    flowkeel.mock(shop.charge, charge)
    flowkeel.fail(shop.ship)
    flowkeel.register(TRIAL, nodes=shop)
    flowkeel.run("flow")
    charge.assert_called_once_with(cents=250)
    assert flowkeel.calls(shop.refund)[0].inputs == {"payment": "p-1"}
    with pytest.raises(TypeError, match="give that to `fail`"):
        flowkeel.mock(shop.ship, NodeError("lost", "no courier"))


async def test_an_async_test_has_the_same_calls_and_a_client_to_await():
    with Sandbox() as flowkeel:
        flowkeel.register(TRIAL, nodes=shop)
        assert flowkeel.run("flow").elapsed.days == 30
        async with flowkeel.async_client as client:
            results = await asyncio.gather(*(client.run("flow") for _ in range(5)))
            assert {each.status for each in results} == {"completed"}
            assert [each.type async for each in client.events(results[0].run_id)][-1] == "run.completed"


def test_an_async_node_may_call_the_engine(flowkeel):
    async def ship():
        return (await flowkeel.async_client.run("other")).outputs["charge"]["payment"]

    flowkeel.mock("ship", ship)
    flowkeel.register(flow(shipping()), flow(charging(), id="other"), nodes=shop)
    assert flowkeel.run("flow").outputs == {"ship": "paid-250"}


def test_runs_of_one_instant_are_listed_in_the_order_of_their_starts(flowkeel):
    flowkeel.register(flow(shipping()), nodes=shop)
    started = [flowkeel.client.start("flow", idempotency_key=f"key-{n}").run_id for n in range(10)]
    assert [each.run_id for each in flowkeel.runs("flow")] == started


def test_the_plugin_loads_nothing_until_its_fixture_is_used(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_other():\n"
        "    assert [each for each in sys.modules if 'flowkeel.' in each] == ['flowkeel.pytest_plugin']\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
