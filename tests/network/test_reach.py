"""The rule that leaves a scheduler out."""

import random
from itertools import combinations

import pytest

from flowkeel.scheduler.cluster.reachability import Reach, ReachReport, kept_replicas
from flowkeel.store.leases import Member


@pytest.mark.parametrize(
    ("reports", "kept"),
    [
        ({"a": ReachReport(), "b": ReachReport()}, "ab"),
        ({"a": ReachReport(("gone",)), "b": ReachReport()}, "ab"),
        ({"a": ReachReport(("b",)), "b": ReachReport(("a",))}, "a"),
        ({"a": ReachReport(("b",)), "b": ReachReport(("a",), has_workers=True)}, "b"),
        ({"a": ReachReport(has_workers=True), "b": ReachReport(("a",))}, "b"),
        (
            {
                "a": ReachReport(("b", "c"), has_workers=True),
                "b": ReachReport(("a",)),
                "c": ReachReport(("a",)),
            },
            "bc",
        ),
        ({"a": ReachReport(("b",), has_workers=True, left_out=True), "b": ReachReport()}, "b"),
        ({"a": ReachReport(("b",), left_out=True), "b": ReachReport(("a",), left_out=True)}, "a"),
        ({"a": ReachReport(left_out=True)}, "a"),
    ],
)
def test_who_is_kept(reports, kept):
    assert kept_replicas(reports) == set(kept)


@pytest.mark.parametrize("seed", range(100))
def test_those_kept_reach_one_another_and_acting_on_the_decision_does_not_change_it(seed):
    chance = random.Random(seed).random
    names = "abcde"
    missed = {one: tuple(other for other in names if other != one and chance() < 0.2) for one in names}
    kept = kept_replicas({one: ReachReport(missed[one], chance() < 0.5, chance() < 0.3) for one in names})

    assert kept
    assert not any(one in missed[other] or other in missed[one] for one, other in combinations(kept, 2))
    assert (
        kept_replicas({one: ReachReport(missed[one], chance() < 0.5, one not in kept) for one in names})
        == kept
    )


async def test_workers_at_a_scheduler_that_is_left_out_are_named():
    reach = Reach(None)
    reports = {"a": "{}", "b": '{"has_workers": true, "left_out": true}', "c": '{"has_workers": true}'}
    reach.follow({name: Member(f"{name}:1", report) for name, report in reports.items()})

    assert reach.stranded_workers() == "b:1"
