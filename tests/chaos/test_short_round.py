"""`make chaos` in small, and proof that its audit notices what it is there to notice."""

import pytest

from tests.chaos import audit
from tests.chaos.round import run_round
from tests.chaos.workflows import KINDS

SAGA = [kind.workflow_id for kind in KINDS].index("saga")
UNDONE = [
    ("reserve", "a", None),
    ("charge", "b", None),
    ("undo-charge", "c", "b"),
    ("undo-reserve", "d", "a"),
]
LOG = [(0, "run.started"), (1, "run.completed")]


@pytest.mark.timeout(400)
async def test_nothing_is_lost_in_a_short_round():
    said = []
    report = await run_round(runs=800, faults=20, seed=1, spacing_s=1, long_outages=False, say=said.append)

    assert report.problems == [], "\n".join(said)
    for fault in ("kill", "freeze", "restart", "cut", "silence", "slow", "fail over", "the leader of NATS"):
        assert fault in str(said)
    assert report.figures["runs"] == 800


@pytest.mark.parametrize(
    ("requests", "problem"),
    [
        ([*UNDONE, UNDONE[1]], ""),
        ([*UNDONE, ("charge", "e", None)], "under two ids"),
        ([*UNDONE[:3], ("undo-reserve", "c", "a")], "shares its effect id"),
        ([*UNDONE[:3], ("undo-reserve", "d", "b")], "named another effect"),
        (UNDONE[:3], "had the effects"),
        ([*UNDONE[:2], UNDONE[3], UNDONE[2]], "had the effects"),
    ],
)
def test_the_audit_of_effects(requests, problem):
    assert [problem in line for line in audit.effects([SAGA], {SAGA: requests})] == [True] * bool(problem)


@pytest.mark.parametrize(
    ("log", "stream", "problem"),
    [
        (LOG, LOG[:1], "the stream holds"),
        (LOG, LOG[::-1], "the stream holds"),
        (LOG[1:], LOG[1:], "a gap"),
        (LOG[:1], LOG[:1], "0 terminal events"),
    ],
)
def test_the_audit_of_events(log, stream, problem):
    [line] = audit.events({"run": log}, {"run": stream})
    assert problem in line
