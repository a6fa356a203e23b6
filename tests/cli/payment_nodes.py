"""A payment whose answer can be lost, and a refund that a file can hold up."""

import time
from pathlib import Path

from flowkeel.sdk import node


@node("pay.charge")
def charge(answers: bool = True) -> dict:
    if not answers:
        raise TimeoutError("the bank did not answer")
    return {"id": "pay_1"}


@node("pay.refund")
def refund(payment: str, folder: str) -> None:
    Path(folder, "asked").write_text(payment)
    while Path(folder, "slow").exists():
        time.sleep(0.01)
