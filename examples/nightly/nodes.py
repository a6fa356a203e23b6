"""The steps of closing a day's books."""

from flowkeel.sdk import node

SALES_CENTS = {"main": [1_250, 4_000, 799]}


@node("books.total")
def total(ledger: str) -> dict:
    """Add up the day's sales."""
    return {"cents": sum(SALES_CENTS[ledger])}


@node("books.report")
def report(ledger: str, cents: int) -> str:
    """Word the result."""
    return f"The {ledger} ledger closed at {cents // 100}.{cents % 100:02}."
