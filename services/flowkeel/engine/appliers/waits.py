"""Appliers of interrupts, votes and signals."""

from flowkeel.engine.appliers.executions import (
    close_interrupt,
    execution_of,
    set_timer,
    waiting_status,
)
from flowkeel.engine.state import Gates, Interrupt, Mailbox, RunState
from flowkeel.model.records import Record
from flowkeel.model.values import encode


def interrupt_requested(state: RunState, record: Record) -> None:
    execution = execution_of(state, record)
    interrupt = execution.interrupt = Interrupt(record.private["id"], record.real_payload(), record.at_ms)
    gates = state.gates = state.gates or Gates()
    gates.open[interrupt.id] = execution
    gates.asked[interrupt.id] = execution.node.id
    status = waiting_status(record.payload["kind"])
    gates.open_by_status[status] = gates.open_by_status.get(status, 0) + 1
    if "timeoutMs" in record.payload:
        set_timer(state, execution, record.at_ms + record.payload["timeoutMs"])


def interrupt_resolved(state: RunState, record: Record) -> None:
    close_interrupt(state, execution_of(state, record))
    if record.private is not None and state.mailbox is not None:
        state.mailbox.kept_bytes -= state.mailbox.kept.pop(record.private["signal"])[3]


def answer_taken(state: RunState, record: Record) -> None:
    assert state.gates is not None
    state.gates.answered.add(record.private)


def voted(state: RunState, record: Record) -> None:
    interrupt = execution_of(state, record).interrupt
    assert interrupt is not None
    vote = record.real_payload()["resumeValue"]
    if vote["action"] == "edit-accept":
        # Earlier acceptances were of something else.
        interrupt.votes = {voter: action for voter, action in interrupt.votes.items() if action == "reject"}
        interrupt.edit = vote
        data = interrupt.payload["data"] | {"artifactData": vote["editedArtifactData"]}
        interrupt.payload = interrupt.payload | {"data": data, "edits": interrupt.payload.get("edits", 0) + 1}
    interrupt.votes[record.payload["principal"]] = vote["action"]
    interrupt.payload = interrupt.payload | {"votes": interrupt.votes}  # a copy: the first is an event's


def signal_received(state: RunState, record: Record) -> None:
    """Only a signal that must wait for its node has a private part."""
    mailbox = state.mailbox = state.mailbox or Mailbox()
    mailbox.received += 1
    if "signalId" in record.payload:
        mailbox.seen.add(record.payload["signalId"])
    if record.private is not None:
        body, size = record.private["body"], len(encode(record.private["body"]))
        mailbox.kept[mailbox.received] = (record.payload["name"], body, record.private["principal"], size)
        mailbox.kept_bytes += size
