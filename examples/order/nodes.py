"""The shop's steps, each beside the step that undoes it."""

from order_ledger import record

from flowkeel.sdk import NodeError, TaskContext, node

CARD_LIMIT_CENTS = 5000


@node("shop.reserve")
def reserve(task: TaskContext, sku: str) -> dict:
    """Hold one item of stock."""
    return {"id": record(task.effect_id, task.run_id, "reserve", sku)}


@node("shop.release")
def release(task: TaskContext, reservation: str) -> None:
    """Put a held item back on sale."""
    record(task.effect_id, task.run_id, "release", reservation)


@node("shop.charge")
def charge(task: TaskContext, reservation: str, cents: int) -> dict:
    """Take the price from the customer's card."""
    if cents > CARD_LIMIT_CENTS:
        raise NodeError("card_declined", "the price is over the card's limit", retryable=False)
    return {"id": record(task.effect_id, task.run_id, "charge", reservation, cents), "cents": cents}


@node("shop.refund")
def refund(task: TaskContext, payment: str, cents: int) -> None:
    """Pay a charge back."""
    record(task.effect_id, task.run_id, "refund", payment, -cents)


@node("shop.pack")
def pack(task: TaskContext, sku: str) -> dict:
    """Box the item."""
    return {"id": record(task.effect_id, task.run_id, "pack", sku)}


@node("shop.unpack")
def unpack(task: TaskContext, parcel: str) -> None:
    """Return a boxed item to its shelf."""
    record(task.effect_id, task.run_id, "unpack", parcel)


@node("shop.dispatch")
def dispatch(task: TaskContext, parcel: str, address: str) -> dict:
    """Hand the parcel to the carrier."""
    if address == "nowhere":
        raise NodeError("undeliverable", "the carrier does not deliver to that address", retryable=False)
    return {"tracking": record(task.effect_id, task.run_id, "dispatch", parcel)}
