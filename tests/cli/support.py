"""Definitions and helpers that the command line's tests share."""

import json
from dataclasses import dataclass
from pathlib import Path

from flowkeel.model.values import decode

ROOT = Path(__file__).parents[2]
NODES = Path(__file__).with_name("nodes.py")
TRIP = ROOT / "examples" / "trip"
HOSTILE = "[bold red]x[/] :smile: \x1b[2J\x9b31m\u202e\nforged"
SPELLED_OUT = "[bold red]x[/] :smile: \\x1b[2J\\x9b31m\\u202e\\nforged"


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return decode(self.out)

    def row(self, word):
        """The last line of standard output that has the word, with its gaps closed."""
        return [" ".join(line.split()) for line in self.out.splitlines() if word in line.split()][-1]


def step(node_id, type_id="core.noop", **fields):
    return {"id": node_id, "typeId": type_id, **fields}


def gate(node_id="review", next=(), **config):
    config = {"title": "Go ahead?", "actions": ["accept", "reject"], **config}
    return step(node_id, "core.approvalGate", config=config, **({"next": next} if next else {}))


def external(node_id="paid", event="payment"):
    config = {"kind": "external-event", "data": {"eventType": event, "correlation": {"order": "it's 1"}}}
    return step(node_id, "core.interrupt", config=config)


def write(workflow_id, *nodes, **fields):
    """A definition file in the current folder."""
    path = Path(f"{workflow_id}.json")
    path.write_text(json.dumps({"id": workflow_id, "nodes": nodes, **fields}, indent=1))
    return path


def printed_command(text, beginning):
    (line,) = [line.strip() for line in text.splitlines() if line.strip().startswith(beginning)]
    return line


def books(folder):
    """What the trip example did, sorted."""
    entries = (json.loads(path.read_text()) for path in folder.glob("*.json"))
    return sorted(f"{entry['action']} {entry.get('supplier', '')}".strip() for entry in entries)
