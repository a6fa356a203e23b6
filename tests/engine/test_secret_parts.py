"""A secret that was built into a larger value is still masked when a task repeats it alone."""

import pytest

from flowkeel.model.masking import MASK
from flowkeel.model.node_types import NodeType
from tests.support.core import core, flow, parameter, start

KEY = 'se"same'
TYPES = [NodeType("test.call", parameters={"url": parameter(sensitive=True)})]
VARIABLES = [{"name": name, "sensitive": True} for name in ("key", "url", "copy")]
BUILT = "https://bank/?key={{ vars.key }}&v=2"


def call(value, **fields):
    return {"id": "call", "typeId": "test.call", "inputs": {"url": value}, **fields}


def secret_flow(*nodes, **fields):
    return flow(*nodes, variables=VARIABLES, **fields)


def started(*nodes, children=()):
    return start(secret_flow(*nodes), *children, inputs={"key": KEY}, types=TYPES)


def assert_masked(run, item=None):
    run.fail("call", item, message=f"no such key: {KEY}")
    assert run.error["message"].endswith(f"no such key: {MASK}")
    assert "same" not in run.all_that_is_shown()


@pytest.mark.parametrize(
    "built",
    [BUILT, "{{ 'key=' + inputs.key }}", {"query": [BUILT]}, "{{ {vars.key: 1} }}", "q={{ [vars.key] }}"],
)
def test_built_in_a_variable_and_copied_to_another(built):
    assert_masked(
        started(
            core("build", "setVariable", inputs={"url": built, "key": "gone"}, next="copy"),
            core("copy", "setVariable", inputs={"copy": "{{ vars.url }}", "url": ""}, next="call"),
            call("{{ vars.copy }}"),
        )
    )


def test_a_variable_that_changes_while_the_task_runs():
    run = started(call(BUILT), core("rotate", "setVariable", inputs={"key": "another"}))
    assert run.state.variables["key"] == "another"
    assert_masked(run)


@pytest.mark.parametrize(
    "nodes",
    [
        [core("sub", "subWorkflow", {"workflowId": "child"}, inputs={"url": BUILT})],
        [
            core("build", "setVariable", inputs={"copy": BUILT}, next="sub"),
            core("sub", "subWorkflow", {"workflowId": "child", "inputMapping": {"url": "copy"}}),
        ],
    ],
)
@pytest.mark.parametrize("root", ["inputs", "vars"])
def test_built_in_the_parent(nodes, root):
    parent = started(*nodes, children=[secret_flow(call(f"{{{{ {root}.url }}}}"), id="child")])
    assert_masked(parent.child("sub"))


def test_built_in_the_parent_and_repeated_by_an_inverse():
    undo = {"nodeTypeId": "test.call", "inputMapping": {"url": "${inputs.url}"}, "retry": {"maxAttempts": 1}}
    child = secret_flow(call("plain", compensation=undo, next="stop"), core("stop", "fail"), id="child")
    fan = core("sub", "map", {"items": "[1]", "workflowId": "child"}, inputs={"url": BUILT})
    run = started(fan, children=[child]).child("sub", item=0)
    run.succeed("call")
    run.fail("call", message=f"no such key: {KEY}")
    assert f"no such key: {MASK}" in repr(run.log)


def test_built_in_a_child_and_returned():
    child = secret_flow(core("build", "setVariable", inputs={"url": BUILT}), id="child")
    mappings = {"workflowId": "child", "inputMapping": {"key": "key"}, "outputMapping": {"copy": "url"}}
    run = started(
        core("sub", "subWorkflow", mappings, next="call"), call("{{ vars.copy }}"), children=[child]
    )
    run.collect(run.child("sub"))
    assert_masked(run)
    assert run.fork("replay").error == run.error


def test_a_secret_that_the_task_was_not_given_leaves_its_outputs_alone():
    run = started(
        core("build", "setVariable", inputs={"url": {"private": BUILT, "public": "plain"}}, next="call"),
        call("{{ vars.url.public }}"),
    )
    run.succeed("call", {"word": KEY})
    assert run.outputs == {"call": {"word": KEY}}
