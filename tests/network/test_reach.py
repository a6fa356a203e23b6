"""The rule that leaves a scheduler out."""

import random
from itertools import combinations

import pytest

from flowkeel.scheduler.cluster.reachability import Reach, Report, kept_replicas
from flowkeel.store.leases import Member


@pytest.mark.parametrize(
    ("reports", "kept"),
    [
        ({"a": Report(), "b": Report()}, "ab"),
        ({"a": Report(("gone",)), "b": Report()}, "ab"),
        ({"a": Report(("b",)), "b": Report(("a",))}, "a"),
        ({"a": Report(("b",)), "b": Report(("a",), has_workers=True)}, "b"),
        ({"a": Report(has_workers=True), "b": Report(("a",))}, "b"),
        ({"a": Report(("b", "c"), has_workers=True), "b": Report(("a",)), "c": Report(("a",))}, "bc"),
        ({"a": Report(("b",), has_workers=True, left_out=True), "b": Report()}, "b"),
        ({"a": Report(("b",), left_out=True), "b": Report(("a",), left_out=True)}, "a"),
        ({"a": Report(left_out=True)}, "a"),
    ],
)
def test_who_is_kept(reports, kept):
    assert kept_replicas(reports) == set(kept)


@pytest.mark.parametrize("seed", range(100))
def test_those_kept_reach_one_another_and_acting_on_the_decision_does_not_change_it(seed):
    chance = random.Random(seed).random
    names = "abcde"
    missed = {one: tuple(other for other in names if other != one and chance() < 0.2) for one in names}
    kept = kept_replicas({one: Report(missed[one], chance() < 0.5, chance() < 0.3) for one in names})

    assert kept
    assert not any(one in missed[other] or other in missed[one] for one, other in combinations(kept, 2))
    assert kept_replicas({one: Report(missed[one], chance() < 0.5, one not in kept) for one in names}) == kept


async def test_workers_at_a_scheduler_that_is_left_out_are_named():
    reach = Reach(None)
    reports = {"a": "{}", "b": '{"has_workers": true, "left_out": true}', "c": '{"has_workers": true}'}
    reach.follow({name: Member(f"{name}:1", report) for name, report in reports.items()})

    assert reach.stranded_workers() == "b:1"
