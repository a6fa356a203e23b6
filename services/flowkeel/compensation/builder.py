"""A decision in the making: the question's entries and counters, and what has been done to them."""

from typing import Literal

from flowkeel.model.compensation import (
    PAUSED,
    Announcement,
    Approval,
    Decision,
    Entry,
    EntryState,
    PlanChange,
    Question,
    Waiver,
)
from flowkeel.model.errors import conflict


class DecisionBuilder:
    """It changes the question that it is given in place."""

    def __init__(self, question: Question) -> None:
        self.question = question
        self.tally = question.tally
        self.entries = {entry.ordinal: entry for entry in question.entries}
        self.approvals = question.approvals
        self.changed: dict[int, Entry] = {}
        self.change = PlanChange(
            question.plan_version, [], hold=question.hold, terminated=question.terminated
        )
        self.decision = Decision(question.position, self.change, [])

    def move(self, entry: Entry, state: EntryState, reason: str = "") -> None:
        """Change an entry's state. That voids its open approvals, which were about it as it stood."""
        if any(each.subject != "inverse" and each.ordinal == entry.ordinal for each in self.change.opened):
            # The waiver would be void before anyone saw it.
            raise conflict("its turn has just come; look at the plan again")
        self.tally.count(entry, -1)
        entry.out_of_turn = entry.out_of_turn or entry.state in ("failed", "held")
        entry.state, entry.reason, entry.failure_kind = state, reason, ""
        self.tally.count(entry, 1)
        self.changed[entry.ordinal] = entry
        self.close([approval for approval in self.approvals if approval.ordinal == entry.ordinal])

    def make_due(self, entry: Entry, delay_ms: int = 0) -> None:
        entry.due_at_ms = self.question.now_ms + delay_ms
        self.move(entry, "waiting")

    def announce(self, event_type: str, ordinal: int | None = None, reason: str = "") -> None:
        self.decision.events.append(Announcement(event_type, ordinal, reason))

    def ask(self, subject: Literal["inverse"] | Waiver, ordinal: int | None) -> None:
        number = self.question.approvals_raised + len(self.change.opened)
        self.change.opened.append(Approval(number, subject, ordinal, self.change.plan_version))
        if subject == "inverse":
            self.announce(PAUSED, ordinal)

    def close(self, approvals: list[Approval]) -> None:
        numbers = [approval.number for approval in approvals]
        self.change.closed += numbers
        self.approvals = [approval for approval in self.approvals if approval.number not in numbers]

    def raise_version(self) -> None:
        """Approvals of an earlier version are void, open or granted. An undo that needs one asks again."""
        self.change.plan_version += 1
        self.close(self.approvals)
        for entry in self.entries.values():
            if entry.state == "awaiting-approval":
                self.make_due(entry)

    @property
    def approves_all(self) -> bool:
        return self.question.policy.approval_scope == "all"

    @property
    def is_blocked(self) -> bool:
        """No pending entry may start until an operator acts."""
        if self.change.hold:
            return True
        return self.tally.held > 0 and self.question.policy.exhausted_disposition == "manual-intervention"
