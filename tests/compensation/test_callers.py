"""A calling node's own undo never hides what its child left behind."""

import pytest

from tests.compensation.kit import call, entries, mailed, owed, paid, plain, run
from tests.support.core import core, flow

BOOM = core("boom", "fail")
HALF = flow(plain("book", next="hold"), paid("hold", next="boom"), BOOM, id="kid")


def test_what_a_half_finished_child_did_not_undo_is_an_unknown_outcome_of_its_caller(flowkeel):
    failed = run(flowkeel, flow(call("kid", covered=True)), HALF)
    assert (entries(failed), failed.children[0].undone) == ([("call", "held", "unknown-outcome")], ["hold"])
    assert failed.confirm_effect().compensation_status == "completed"
    assert (len(flowkeel.calls("t.cancel")), owed(flowkeel)) == (1, [])


def test_the_childs_own_effects_are_undone_before_the_rest_is_listed(flowkeel):
    child = HALF | {"settings": {"compensation": {"triggers": ["run-cancel"]}}}
    failed = run(flowkeel, flow(call("kid", covered=True)), child)
    assert entries(failed) == [("call", "completed", ""), ("call", "held", "unknown-outcome")]
    assert failed.children[0].undone == ["hold"]


def test_it_is_listed_from_any_depth_and_for_each_item_of_a_map(flowkeel):
    each = call("middle", True) | core(
        "each", "map", {"items": "[1, 2]", "workflowId": "middle", "maxFailures": 2}
    )
    middle = flow(paid("first", next="call"), call("kid"), id="middle")
    done = run(flowkeel, flow(each), middle, HALF)
    assert entries(done) == [("each", "held", "unknown-outcome")] * 2


def test_a_child_that_undid_all_that_ran_leaves_nothing(flowkeel):
    flowkeel.fail("book", "full")
    child = flow(paid("hold", next="book"), plain("book"), id="kid")
    failed = run(flowkeel, flow(call("kid", covered=True)), child)
    assert (failed.compensation_status, owed(flowkeel)) == ("none", [])


@pytest.mark.parametrize("inner_covered", [False, True])
@pytest.mark.parametrize("outer_covered", [False, True])
def test_an_irreversible_effect_two_levels_down_caps_the_rollup(flowkeel, outer_covered, inner_covered):
    top = flow(paid("a", next="call"), call("middle", outer_covered, next="boom"), BOOM)
    failed = run(
        flowkeel, top, flow(call("leaf", inner_covered), id="middle"), flow(mailed("mail"), id="leaf")
    )
    assert failed.compensation_status == "partial"
    assert failed.run_id in owed(flowkeel)
    assert len(flowkeel.calls("t.cancel")) == (outer_covered or inner_covered)


def test_the_irreversible_entry_names_the_child_and_can_be_acknowledged(flowkeel):
    failed = run(flowkeel, flow(call("kid", True, next="boom"), BOOM), flow(mailed("mail"), id="kid"))
    assert entries(failed) == [("call", "irreversible", ""), ("call", "completed", "")]
    assert failed.compensation.entries[0].child_run_id == failed.children[0].run_id
    assert (failed.skip_compensation(0).compensation_status, owed(flowkeel)) == ("partial", [])
