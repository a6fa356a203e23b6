"""What an operator, an approver or a parent run asks of a compensation."""

from typing import Literal

from msgspec import Struct

from flowkeel.model.node_types import NodeType


class OperatorAction(Struct, frozen=True, omit_defaults=True):
    kind: Literal[
        "request", "retry", "skip", "substitute", "terminate", "approve", "reject", "confirm", "dismiss"
    ]
    principal: str
    ordinal: int | None = None  # the entry; may be left out when only one could be meant
    plan_version: int | None = None  # refused unless it is the current one; None skips the check
    justification: str = ""
    substitute: NodeType | None = None
    inputs_json: str = ""  # replaces a substitute's inputs
    interrupt_id: str = ""
    request_id: str = ""  # a repeat of an action that was already taken changes nothing
    # A finding: `confirm` says that an effect of unknown outcome happened, and `dismiss` that it did not.
    node_id: str = ""  # this, the effect id or the ordinal chooses among several
    effect_id: str = ""
    outputs_json: str = ""
    hold: bool = False  # nothing is undone yet, so that the run can be resumed
    fingerprint: str = ""  # of what the caller sent, to tell a repeat from another use of its request id
