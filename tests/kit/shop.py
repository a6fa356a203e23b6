"""A small saga for the sandbox's tests."""

from itertools import pairwise

from flowkeel.sdk import TaskContext, node

MONTH_MS = 30 * 86_400_000


@node("shop.charge")
async def charge(task: TaskContext, cents: int) -> dict:
    return {"payment": f"paid-{cents}", "key": task.effect_id}


@node("shop.refund")
def refund(payment: str) -> None:
    pass


@node("shop.ship")
def ship(address: str = "home") -> dict:
    return {"to": address}


def flow(*nodes, id="flow", **fields):
    """The nodes, each after the one before."""
    chained = [{**each, "next": following["id"]} for each, following in pairwise(nodes)]
    return {"id": id, "nodes": [*chained, nodes[-1]], **fields}


def core(node_id, kind, /, **config):
    return {"id": node_id, "typeId": f"core.{kind}", "config": config}


def charging(**undo):
    mapping = {"payment": "${nodes.charge.output.payment}"}
    compensation = {"nodeTypeId": "shop.refund", "inputMapping": mapping, **undo}
    return {"id": "charge", "typeId": "shop.charge", "inputs": {"cents": 250}, "compensation": compensation}


def shipping(**settings):
    return {"id": "ship", "typeId": "shop.ship", "settings": settings}


TRIAL = flow(charging(), core("trial", "delay", delayMs=MONTH_MS), shipping())
