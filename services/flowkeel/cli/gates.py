"""Finding the questions that hold up a run or its children, and asking them at the terminal."""

import asyncio
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Final

from flowkeel.cli import terminal
from flowkeel.cli.options import invalid
from flowkeel.cli.views.issues import error_line
from flowkeel.cli.views.questions import data_of, question_text, questions_of
from flowkeel.cli.views.words import facts, value_text
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import DEFAULT_LIMITS
from flowkeel.model.values import Json, JsonObject, admit
from flowkeel.model.wording import clipped
from flowkeel.sdk import Client, Interrupt

# A gate that times out this soon is waited out, since the run then goes on with no answer.
_SOON_MS: Final = 60_000
_SYNONYMS: Final = {"y": "accept", "yes": "accept", "approve": "accept", "n": "reject", "no": "reject"}


@dataclass
class Survey:
    questions: list[tuple[str, Interrupt]] = field(default_factory=list)  # with the run that asks each
    moving: bool = False  # something will happen without an answer


async def survey(client: Client, run_id: str) -> Survey:
    """Find the open questions of a run and of all its descendants."""
    run = await client.get_run(run_id, omit_node_values=True)
    found = Survey([(run_id, each) for each in run.interrupts])
    found.moving = any(0 < (each.payload.get("timeoutMs") or 0) <= _SOON_MS for each in run.interrupts)
    asking = {each.node_id for each in run.interrupts}
    # Each piece of work under way, as the child runs that it waits for. One with none moves by itself.
    under_way = [
        node.child_run_ids
        for node in run.nodes
        if node.status in ("running", "waiting") and node.node_id not in asking
    ]
    if run.compensation_status in ("pending", "running"):
        entries = (await client.get_compensation(run_id)).entries
        under_way += [
            [each.child_run_id] if each.child_run_id else [] for each in entries if each.state == "running"
        ]
    for children in under_way:
        known = len(found.questions)
        for child in children:
            if found.moving and found.questions:  # enough to act on, however many children are left
                return found
            below = await survey(client, child)
            found.questions += below.questions
            found.moving |= below.moving
        found.moving |= len(found.questions) == known
    return found


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


async def ask(client_as: Callable[[str], Client], run_id: str, interrupt: Interrupt) -> None:
    """Ask once. A refused answer is shown, and the question stays open. Raises EOFError on Ctrl-D."""
    data = data_of(interrupt)
    async with client_as("") as client:
        about = await _about(client, run_id, interrupt)
    terminal.tell([("? ", "bold yellow"), (question_text(interrupt), "bold")], *facts(about, "  "))
    try:
        named = data.get("approversList") or data.get("requiredApprovals", 1) != 1
        principal = await _read("Who answers") if named else ""
        value = await _answer(interrupt)
        async with client_as(principal) as client:
            await client.resolve(run_id, value, interrupt_id=interrupt.interrupt_id)
    except FlowkeelError as refusal:
        terminal.tell(error_line(refusal.code, refusal.message))


async def _about(client: Client, run_id: str, interrupt: Interrupt) -> dict[str, str | None]:
    if not interrupt.compensation:
        data = data_of(interrupt)
        artifact = clipped(value_text(data.get("artifactData")), 2000)
        return {"Description": str(data.get("description") or ""), "About": artifact}
    for entry in (await client.get_compensation(run_id)).entries:
        if entry.interrupt_id == interrupt.interrupt_id:
            return {"Undone by": entry.type_id, "Inputs": clipped(value_text(entry.inputs), 2000)}
    return {}


async def _answer(interrupt: Interrupt) -> Json:
    if interrupt.kind == "approval":
        actions = data_of(interrupt).get("actions") or ["accept", "reject"]
        seen = {"editsSeen": interrupt.payload.get("edits", 0)} if "edit-accept" in actions else {}
        return await _decision(actions) | seen
    if interrupt.kind == "clarification":
        return {"answers": {each["id"]: await _clarify(each) for each in questions_of(interrupt)}}
    return await _read_json("The answer, as JSON")


async def _decision(actions: list[str]) -> JsonObject:
    typed = (await _read(" / ".join(actions))).lower()
    typed = _SYNONYMS.get(typed, typed)
    chosen = [typed] if typed in actions else [each for each in actions if typed and each.startswith(typed)]
    if len(chosen) != 1:
        raise invalid(f"expected one of {', '.join(actions)}")
    decision: JsonObject = {"action": chosen[0]}
    match chosen[0]:
        case "refine":
            decision["refineFeedback"] = {"scope": "whole", "text": await _read("What should change")}
        case "edit-accept":
            decision["editedArtifactData"] = await _read_json("The edited artifact, as JSON")
        case "ask":
            decision["feedback"] = await _read("Your question")
    return decision


async def _clarify(question: JsonObject) -> Json:
    """Text, unless the question's schema wants another type."""
    schema = question.get("schema")
    kind = schema.get("type", "string") if isinstance(schema, dict) else "string"
    prompt = str(question.get("question"))
    return await (_read(prompt) if kind == "string" else _read_json(f"{prompt} ({kind})"))


async def _read_json(prompt: str) -> Json:
    return admit(await _read(prompt), "the answer", DEFAULT_LIMITS)


async def _read(prompt: str) -> str:
    """The engine shares this event loop, and goes on while a person thinks."""
    sys.stderr.write(f"  {terminal.visible(prompt)}> ")
    sys.stderr.flush()
    typed: Future[bytes] = Future()
    typed.set_running_or_notify_cancel()

    def read_line() -> None:
        # Unbuffered, because a thread that holds the lock of sys.stdin would abort the interpreter's exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keyboard:
            typed.set_result(keyboard.readline())

    threading.Thread(target=read_line, daemon=True).start()
    line = await asyncio.wrap_future(typed)
    if not line:
        raise EOFError
    return line.decode(errors="replace").strip()
