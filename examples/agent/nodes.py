"""An agent's steps. A few rules stand in for the model: call yours in `think`."""

import re
from typing import Literal

from flowkeel.sdk import NodeError, TaskContext, node

TOOLS = {
    "find_parcel": {"1042": "P-77"},
    "track_parcel": {"P-77": "at the depot in Lyon"},
}


@node("agent.think")
async def think(task: TaskContext, question: str, notes: list[dict[str, str]]) -> dict:
    """Choose a tool or give the answer, streaming the words as they come."""
    known = {note["tool"]: note["found"] for note in notes}
    order = re.search(r"\d+", question)
    if order is None:
        words = "Which order is this about?"
        step = {"answer": words}
    elif "find_parcel" not in known:
        words, step = "Looking the order up.", {"tool": "find_parcel", "argument": order[0]}
    elif "track_parcel" not in known:
        words, step = "Tracking its parcel.", {"tool": "track_parcel", "argument": known["find_parcel"]}
    else:
        words = f"Order {order[0]} is {known['track_parcel']}."
        step = {"answer": words}
    for word in words.split():
        await task.stream(word)
    return step


@node("agent.use_tool")
def use_tool(tool: Literal["find_parcel", "track_parcel"], argument: str) -> dict:
    """The hint on `tool` keeps the model to the tools that exist."""
    if argument not in TOOLS[tool]:
        raise NodeError("not_found", f"{tool} knows nothing of {argument}")
    return {"tool": tool, "found": TOOLS[tool][argument]}


@node("agent.send")
def send(text: str) -> dict:
    """Reply to the customer."""
    return {"sent": text}
