"""Appliers of the loans through which a run's budgets cover its children. See `core.budgets`."""

from flowkeel.engine.state import Asking, Loan, RunState
from flowkeel.model.records import Record
from flowkeel.model.values import Json


def take_allowance(state: RunState, allowance: Json) -> None:
    """At a start or a fork. A fork has no parent, and starts its unfinished children anew."""
    state.borrows, state.asking = allowance is not None, None
    if allowance is not None:
        state.budget, state.round_budget = allowance
    for child_id in list(state.loans or ()) if state.publishes else ():
        close_loan(state, child_id, (0, 0))


def lent(state: RunState, record: Record) -> None:
    child_id, (executions, rounds) = record.private["child"], record.private["allowance"]
    state.loans = state.loans or {}
    if child_id in state.loans:
        state.owed_grants = state.owed_grants or {}
        state.owed_grants[child_id] = None
    loan = state.loans.setdefault(child_id, Loan(executions))
    _change(state, loan, executions, rounds or 0, has_spare=record.private["spare"])


def grants_sent(state: RunState, record: Record) -> None:
    state.owed_grants = None


def close_loan(state: RunState, child_id: str, spent: Json) -> None:
    """A child that was let go, and so never says what it spent, keeps its share."""
    loan = (state.loans or {}).pop(child_id, None) or Loan(0)
    executions, rounds = spent or (loan.executions, loan.rounds)
    _change(state, loan, executions, rounds, has_spare=False)
    (state.owed_grants or {}).pop(child_id, None)


def _change(state: RunState, loan: Loan, executions: int, rounds: int, *, has_spare: bool) -> None:
    state.charged += executions - loan.executions
    state.loop_rounds += rounds - loan.rounds
    state.spare_loans += has_spare - loan.has_spare
    loan.executions, loan.rounds, loan.has_spare = executions, rounds, has_spare


def asked(state: RunState, record: Record) -> None:
    times = state.asking.times + 1 if state.asking else 1
    state.asking = Asking(record.private, times)


def granted(state: RunState, record: Record) -> None:
    """Without an allowance, the child has been let go and stands on its own."""
    state.asking = None
    if record.private is None:
        state.borrows, state.budget, state.round_budget = False, state.program.limits.node_executions, None
    else:
        state.budget, state.round_budget = record.private
