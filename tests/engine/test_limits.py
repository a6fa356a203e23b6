"""Each limit on a run, at its default, gives one refusal in a process with little memory."""

import json
import resource
import subprocess
import sys
from pathlib import Path

from flowkeel.engine import machine
from flowkeel.engine.commands import Start, Tick
from flowkeel.engine.state import RunState
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import MIB
from tests.support.core import RUN_ID, UNDO, compiled, core, edge, flow, start, work

LARGE = {"text": "x" * (3 * MIB)}


def refused_start(inputs_json):
    try:
        machine.decide(RunState(RUN_ID, compiled(flow(work("a")))), Start("main", inputs_json), 0)
    except FlowkeelError as refusal:
        return refusal.message


def endless_loop():
    again = edge("a", "a", loopback={"maxIterations": 1_000_000})
    state = RunState(RUN_ID, compiled(flow(core("a", "noop"), edges=[again])))
    machine.decide(state, Start("main", "{}"), 0)
    while state.terminal is None:
        machine.decide(state, Tick(), 0)
    return state.terminal["error"]["message"]


def endless_children():
    run = start(flow(core("again", "subWorkflow", {"workflowId": "main"})))
    while run.children:
        run = run.child("again")
    return run.error["message"]


def given(inputs):
    return start(flow(work("a", inputs=inputs)), inputs=LARGE).error["message"]


def undone_with(mapping):
    undo = UNDO | {"inputMapping": mapping}
    run = start(flow(work("a", compensation=undo, next="b"), core("b", "fail")), inputs=LARGE).finish()
    return run.state.compensation.undos[0].problem.message


def refusals():
    returning = start(flow(work("a")))
    returning.succeed("a", "x" * (8 * MIB))
    names = [f"x{number}" for number in range(500)]
    return {
        "run inputs": refused_start(json.dumps(LARGE | {"more": LARGE})),
        "nesting": refused_start('{"a":' + "[" * MIB + "]" * MIB + "}"),
        "a long text": given({"x": "{{ inputs.text }}" * 500}),
        "a long list": given({"x": ["{{ inputs.text }}"] * 500}),
        "many inputs": given(dict.fromkeys(names, "{{ inputs.text }}")),
        "many inputs of an inverse": undone_with(dict.fromkeys(names, "-${inputs.text}")),
        "outputs": returning.error["message"],
        "executions": endless_loop(),
        "children": endless_children(),
    }


def test_each_limit_on_a_run_gives_one_refusal_under_a_memory_cap():
    command = [sys.executable, "-m", "tests.engine.test_limits"]
    child = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    named = {"nesting": "value_depth is 128", "executions": "is 100000", "children": "child_depth is 32"}
    for case, message in json.loads(child.stdout).items():
        assert named.get(case, "value_bytes is 4194304") in message, case


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (256 * MIB, 256 * MIB))
    print(json.dumps(refusals()))
