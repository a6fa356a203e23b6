"""The suppliers, bank and mail server of a trip booking.

Each effect is one file in the folder that TRIP_BOOKS names, so you can see what really happened. The
file is named after the task's effect id, which makes a repeated task harmless.
"""

import json
import os
from pathlib import Path

from flowkeel.sdk import NodeError, TaskContext, node

CENTS = {"airline": 24_000, "hotel": 9_500, "car-hire": 3_000}
CARD_LIMIT_CENTS = 200_000


def books() -> Path:
    folder = Path(os.environ.get("TRIP_BOOKS", ".flowkeel/trip-books"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def record(task: TaskContext, action: str, **facts: object) -> str:
    reference = f"{action}-{task.effect_id[-12:]}"
    (books() / f"{reference}.json").write_text(json.dumps({"action": action, **facts}))
    return reference


@node("trip.reserve")
def reserve(task: TaskContext, supplier: str, destination: str, units: int = 1) -> dict:
    """Hold a seat, a room or a car."""
    booking = record(task, "reserve", supplier=supplier, destination=destination)
    return {"booking": booking, "cents": CENTS[supplier] * units}


@node("trip.release")
def release(task: TaskContext, supplier: str, booking: str) -> None:
    """Give a booking back. It fails while the books hold a file named `<supplier>.down`."""
    if (books() / f"{supplier}.down").exists():
        raise NodeError("supplier_down", f"the {supplier} does not answer", retryable=True)
    record(task, "release", supplier=supplier, booking=booking)


@node("trip.release_by_letter")
def release_by_letter(task: TaskContext, supplier: str, booking: str) -> None:
    """What an operator can substitute when a supplier stays down."""
    record(task, "letter", supplier=supplier, booking=booking)


@node("trip.charge")
def charge(task: TaskContext, cents: int) -> dict:
    """Take the price from the traveller's card."""
    if cents > CARD_LIMIT_CENTS:
        raise NodeError("card_declined", "the price is over the card's limit", retryable=False)
    return {"payment": record(task, "charge", cents=cents), "cents": cents}


@node("trip.refund")
def refund(task: TaskContext, payment: str, cents: int) -> None:
    """Pay a charge back."""
    record(task, "refund", payment=payment, cents=cents)


@node("trip.send_email")
def send_email(task: TaskContext, to: str, text: str) -> None:
    """Send an email, which nothing can take back."""
    record(task, "email", to=to, text=text)


@node("trip.issue_tickets")
def issue_tickets(task: TaskContext, booking: str, passport_valid: bool) -> dict:
    """Turn a held seat into tickets."""
    if not passport_valid:
        raise NodeError("passport_expired", "the airline refused the passport", retryable=False)
    return {"tickets": record(task, "tickets", booking=booking)}
