"""Which plan a run gets, and what happens when that plan cannot be had or trusted."""

import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.node_types import NodeType
from tests.simulation.desk import scripted
from tests.support.core import UNDO, WORK, core, flow, parameter, work

GATED = flow(core("gate", "approvalGate", next="pay"), work("pay", inputs={"amount": 10}))
ACCEPT = {"node_id": "gate", "resume_json": '{"action":"accept"}'}


def version(number, **fields):
    return flow(core("a", "identity", inputs={"version": number}), **fields)


async def restart(desk):
    old = desk.owner()
    old.kill()
    await desk.rig.add_scheduler(old.address).started


@scripted
async def test_a_run_started_after_a_registration_uses_it_on_every_replica(desk):
    await desk.open(version(0), replicas=3)
    for number in range(1, 4):
        desk.rig.register("default", [version(number)], [])
        for scheduler in desk.rig.schedulers:
            run = await desk.start(on=scheduler)
            assert run.state.terminal["outputs"] == {"a": {"version": number}}


@scripted
async def test_a_registration_costs_only_the_plans_that_it_changes(desk):
    def greeter(word):
        return NodeType("test.greet", parameters={"word": parameter(default=word)})

    calling = flow(core("call", "subWorkflow", {"workflowId": "main"}), id="calling")
    greeting = flow({"id": "a", "typeId": "test.greet"}, id="greeting")
    await desk.open(version(1), calling, greeting, GATED | {"id": "kept"}, types=[WORK, greeter("hello")])
    before = {name: await desk.start(name) for name in ("main", "calling", "greeting", "kept")}
    desk.rig.register("default", [version(2)], [greeter("goodbye")])

    desk.rig.away["planner"] += 1
    assert (await desk.start("kept")).state.program.digest == before.pop("kept").state.program.digest
    desk.rig.away["planner"] -= 1
    for name, earlier in before.items():
        assert (await desk.start(name)).state.program.digest != earlier.state.program.digest


@scripted
async def test_inputs_that_only_the_new_version_takes_are_not_refused_by_the_old(desk):
    await desk.open(version(1, variables=[{"name": "old"}]))
    await desk.start(old=1)
    desk.rig.register("default", [version(2, variables=[{"name": "new"}])], [])

    assert await desk.ending(await desk.start(new=1)) == "completed"
    with pytest.raises(FlowkeelError) as refused:
        await desk.start(old=1)
    assert refused.value.code == "validation_error"


@scripted
async def test_a_run_keeps_its_child_and_its_inverse_through_a_registration_and_a_restart(desk):
    def definitions(number):
        undo = UNDO | {"inputMapping": {"version": number}}
        child = flow(work("a", inputs={"version": number}, compensation=undo), id="child")
        call = core("call", "subWorkflow", {"workflowId": "child"}, next="boom")
        return flow(core("gate", "approvalGate", next="call"), call, core("boom", "fail")), child

    await desk.open(*definitions(1))
    worker, run = desk.worker(succeeds=True), await desk.start()
    desk.rig.register("default", definitions(2), [])
    await restart(desk)
    await desk.call("resolve_interrupt", run, **ACCEPT)
    await desk.ending(run)

    assert [held.task.inputs_json for held in worker.taken] == ['{"version":1}'] * 2


@scripted
async def test_a_run_under_way_needs_no_planner(desk):
    await desk.open(GATED)
    run = await desk.start()
    desk.rig.away["planner"] += 1
    await restart(desk)
    desk.worker(succeeds=True)
    await desk.call("resolve_interrupt", run, **ACCEPT)

    assert await desk.ending(run) == "completed"
