"""One budget of node executions, and one of loop rounds, for a run and all the runs below it.

A parent lends each child a share, and counts it as spent until the child ends. A child that needs more
starts nothing until its parent has lent that too. Only the run at the top can breach a budget.
"""

from typing import Final

from flowkeel.engine import record_types
from flowkeel.engine.commands import Allowance, Answered, AskBudget, GrantBudget
from flowkeel.engine.effects import Send
from flowkeel.engine.lifecycle import ending
from flowkeel.engine.state import Asking, Execution, Loan, RunState
from flowkeel.engine.step import Step, applies, handles
from flowkeel.model.errors import Failure, conflict
from flowkeel.model.records import Record
from flowkeel.model.values import Json

KEY: Final = "budget"  # of a `Send`, by which its answer is known
_EXACT_BELOW: Final = 1000  # with so little left, nothing is lent ahead of need
_MOST_SPARE: Final = 1024
_ASK_AGAIN_MS: Final = 10_000
_ASK_AGAIN_AT_MOST_MS: Final = 3_600_000


def lend(step: Step, execution: Execution) -> None:
    """Give a new child what it is likely to need, which spares it the asking."""
    state = step.state
    if not state.program.is_format_1:
        spare = _spare(state, 0, state.program.size_of(execution.node.child_workflow or ""))
        step.note(
            record_types.LENT, {"child": execution.child_id, "allowance": [spare, 0], "spare": spare > 0}
        )


def first_allowance(state: RunState, child_id: str) -> Allowance | None:
    loan = (state.loans or {}).get(child_id)
    return None if loan is None else _allowance(state, Loan(0, loan.first))


def _allowance(state: RunState, loan: Loan) -> Allowance:
    return loan.executions, None if state.round_budget is None else loan.rounds


def _spare(state: RunState, needed: int, wanted: int) -> int:
    kept_back = 0 if state.borrows else max(_EXACT_BELOW, state.budget // 10)
    return max(0, min(wanted, _MOST_SPARE, state.budget - state.charged - needed - kept_back))


@handles(AskBudget)
def asked(step: Step, command: AskBudget) -> None:
    state = step.state
    loan = (state.loans or {}).get(command.child_id)
    if loan is None:
        raise conflict("expected a child that this run waits for, found one that it has let go")
    if state.stop is not None or state.ended_by:
        return  # the child has been told to stop
    needed, rounds = command.needed
    spare = _spare(state, needed - loan.executions, needed) if needed > loan.executions else 0
    allowance = [max(needed + spare, loan.executions), max(rounds or 0, loan.rounds)]
    has_spare = spare > 0 or (loan.has_spare and needed < loan.executions)
    step.note(record_types.LENT, {"child": command.child_id, "allowance": allowance, "spare": has_spare})


def review(step: Step) -> bool:
    """Breach a budget, ask for more, or grant what children asked for. False if the run must wait."""
    state = step.state
    if state.is_over_budget():
        return _cover(step)
    assert state.loans is not None
    for child_id in state.owed_grants or ():
        step.effects.append(Send(child_id, GrantBudget(_allowance(state, state.loans[child_id]))))
    step.note(record_types.GRANTS_SENT)
    return True


def _cover(step: Step) -> bool:
    state = step.state
    if state.borrows:
        _ask(step)
        return False
    if state.round_budget is not None and state.loop_rounds > state.round_budget:
        message = f"the run and its children would pass its maxLoopIterations of {state.round_budget}"
        error = Failure("loop_limit_exceeded", message)
        ending.breach(step, "loop-iterations", state.round_budget, state.loop_rounds, error)
        return True
    if state.spare_loans:
        return False  # a child may yet hand back what it does not use
    message = f"the run needs {state.charged} node executions, and its recursionLimit is {state.budget}"
    ending.breach(
        step, "node-executions", state.budget, state.charged, Failure("recursion_limit_exceeded", message)
    )
    return True


def _ask(step: Step) -> None:
    state = step.state
    needed = state.charged, None if state.round_budget is None else state.loop_rounds
    asking = state.asking
    if asking is None or step.now_ms >= asking.due_at_ms:
        wait_ms = min(_ASK_AGAIN_MS << min(asking.times if asking else 0, 16), _ASK_AGAIN_AT_MOST_MS)
        step.note(record_types.ASKED, step.now_ms + wait_ms)
        step.effects.append(Send(state.parent_id, AskBudget(state.run_id, needed), KEY))


@handles(GrantBudget)
def granted(step: Step, command: GrantBudget) -> None:
    state = step.state
    executions, rounds = command.allowance
    is_more = executions > state.budget or (rounds or 0) > (state.round_budget or 0)
    if state.borrows and is_more and not state.ending:
        step.note(
            record_types.GRANTED,
            [max(executions, state.budget), None if rounds is None else max(rounds, state.round_budget or 0)],
        )


def answered(step: Step, command: Answered) -> None:
    if command.refusal is not None and step.state.borrows and not step.state.ending:
        step.note(record_types.GRANTED)


def take_allowance(state: RunState, allowance: Json) -> None:
    """At a start or a fork. A fork has no parent, and starts its unfinished children anew."""
    state.borrows, state.asking = allowance is not None, None
    if allowance is not None:
        state.budget, state.round_budget = allowance
    for child_id in list(state.loans or ()) if state.publishes else ():
        close_loan(state, child_id, (0, 0))


@applies(record_types.LENT)
def apply_lent(state: RunState, record: Record) -> None:
    child_id, (executions, rounds) = record.private["child"], record.private["allowance"]
    state.loans = state.loans or {}
    if child_id in state.loans:
        state.owed_grants = state.owed_grants or {}
        state.owed_grants[child_id] = None
    loan = state.loans.setdefault(child_id, Loan(executions))
    _change(state, loan, executions, rounds or 0, has_spare=record.private["spare"])


@applies(record_types.GRANTS_SENT)
def apply_grants_sent(state: RunState, record: Record) -> None:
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


@applies(record_types.ASKED)
def apply_asked(state: RunState, record: Record) -> None:
    times = state.asking.times + 1 if state.asking else 1
    state.asking = Asking(record.private, times)


@applies(record_types.GRANTED)
def apply_granted(state: RunState, record: Record) -> None:
    """Without an allowance, the child has been let go and stands on its own."""
    state.asking = None
    if record.private is None:
        state.borrows, state.budget, state.round_budget = False, state.program.limits.node_executions, None
    else:
        state.budget, state.round_budget = record.private
