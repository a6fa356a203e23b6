"""A customer database in which each customer is a file under .flowkeel/customers."""

import csv
import json
from pathlib import Path

from flowkeel.sdk import NodeError, TaskContext, node

CUSTOMERS = Path(".flowkeel/customers")


@node("crm.read_csv")
def read_csv(file: str) -> dict:
    """Read one of the files beside this one."""
    with Path(__file__).with_name(file).open(newline="", encoding="utf-8") as lines:
        return {"rows": list(csv.DictReader(lines))}


@node("crm.create_customer")
def create_customer(task: TaskContext, company: str, email: str) -> dict:
    """Each item has an effect id of its own, so a repeated task writes the same customer."""
    if "@" not in email:
        raise NodeError("bad_email", f"{company} has no valid address")
    customer = task.effect_id[-12:]
    CUSTOMERS.mkdir(parents=True, exist_ok=True)
    (CUSTOMERS / f"{customer}.json").write_text(json.dumps({"company": company, "email": email}))
    return {"customer": customer, "company": company}


@node("crm.delete_customer")
def delete_customer(customer: str) -> None:
    """Take one row of an import back."""
    (CUSTOMERS / f"{customer}.json").unlink(missing_ok=True)
