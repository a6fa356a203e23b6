"""Signals: each goes to the oldest gate that waits for it, or is kept until one does."""

from typing import Final

from flowkeel.engine import record_types
from flowkeel.engine.commands import Signal
from flowkeel.engine.nodes import gate
from flowkeel.engine.refusals import check_schema, require_unended
from flowkeel.engine.state import Execution, Mailbox, RunState
from flowkeel.engine.step import Step, applies, handles
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.records import Record
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import Json, admit, encode

MAX_KEPT_SIGNALS: Final = 1000
MAX_SIGNALS: Final = 100_000
_KEPT_VALUES: Final = 4  # kept signals may together be this many times the limit on one value
_NAME_CHARACTERS: Final = 256


@handles(Signal)
def signal(step: Step, command: Signal) -> None:
    state = step.state
    mailbox = state.mailbox or Mailbox()
    step.reply = command.signal_id not in mailbox.seen
    if not step.reply:
        return
    require_unended(state)
    if not command.name or max(len(command.name), len(command.signal_id)) > _NAME_CHARACTERS:
        message = f"expected a signal's name, and its id if any, of 1 to {_NAME_CHARACTERS} characters"
        raise FlowkeelError("validation_error", message)
    body = admit(command.payload_json or "{}", "the signal's payload", state.program.limits)
    taker = _taker(step, command.name, body)
    _check_room(state, mailbox, None if taker else len(encode(body)))
    payload = {"name": command.name} | ({"signalId": command.signal_id} if command.signal_id else {})
    step.emit(
        record_types.SIGNAL_RECEIVED,
        payload,
        None,
        None if taker else {"body": body, "principal": command.principal},
    )
    if taker is not None:
        gate.resume(step, taker, body, command.principal)


def _taker(step: Step, name: str, body: Json) -> Execution | None:
    """The oldest gate that waits for the signal. One that fits none of those it is meant for is refused."""
    unfit = None
    for execution in step.state.gates.open.values() if step.state.gates else ():
        assert execution.interrupt is not None
        question = execution.interrupt.payload
        if gate.is_meant_for(question, name, body) and not gate.is_overdue(step, execution):
            if gate.fits(question, body):
                return execution
            unfit = unfit or question
    if unfit:
        check_schema(compile_schema(unfit["resumeSchema"]), body, "payload")
    return None


def _check_room(state: RunState, mailbox: Mailbox, bytes_to_keep: int | None) -> None:
    most_bytes = _KEPT_VALUES * state.program.limits.value_bytes
    if mailbox.received >= MAX_SIGNALS:
        raise FlowkeelError("flowkeel.too_many_signals", f"a run takes at most {MAX_SIGNALS} signals")
    if bytes_to_keep and (
        len(mailbox.kept) >= MAX_KEPT_SIGNALS or mailbox.kept_bytes + bytes_to_keep > most_bytes
    ):
        message = (
            f"a run keeps at most {MAX_KEPT_SIGNALS} signals, or {most_bytes} bytes, that no node has taken"
        )
        raise FlowkeelError("flowkeel.too_many_signals", message)


@applies(record_types.SIGNAL_RECEIVED)
def apply_signal_received(state: RunState, record: Record) -> None:
    """Only a signal that must wait for its node has a private part."""
    mailbox = state.mailbox = state.mailbox or Mailbox()
    mailbox.received += 1
    if "signalId" in record.payload:
        mailbox.seen.add(record.payload["signalId"])
    if record.private is not None:
        body, size = record.private["body"], len(encode(record.private["body"]))
        mailbox.kept[mailbox.received] = (record.payload["name"], body, record.private["principal"], size)
        mailbox.kept_bytes += size
