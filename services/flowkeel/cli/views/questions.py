"""What a run is waiting to be told, and the command that tells it."""

from flowkeel.model.values import JsonObject, to_text
from flowkeel.model.wording import clipped
from flowkeel.sdk import Interrupt


def data_of(interrupt: Interrupt) -> JsonObject:
    data = interrupt.payload.get("data")
    return data if isinstance(data, dict) else {}


def questions_of(interrupt: Interrupt) -> list[JsonObject]:
    asked = data_of(interrupt).get("questions")
    return [each for each in asked if isinstance(each, dict)] if isinstance(asked, list) else []


def question_text(interrupt: Interrupt) -> str:
    data = data_of(interrupt)
    match interrupt.kind:
        case "approval":
            text = f"approval: {data.get('title', '')}".removesuffix(": ")
            if data.get("requiredApprovals", 1) != 1:
                text += f" ({data['requiredApprovals']} approvals needed)"
            if data.get("approversList"):
                text += f" (from {', '.join(map(str, data['approversList']))})"
        case "clarification":
            text = "answers: " + " ".join(str(each.get("question")) for each in questions_of(interrupt))
        case "external-event":
            text = f"the event {data.get('eventType')}"
        case _:
            text = f"an answer to {data.get('customKind', interrupt.kind)}"
    return f"{'The undo' if interrupt.compensation else interrupt.node_id} waits for {clipped(text)}"


def answering_words(run_id: str, interrupt: Interrupt) -> list[str]:
    data = data_of(interrupt)
    if interrupt.kind == "external-event":
        payload = ["--payload", to_text(data["correlation"])] if data.get("correlation") else []
        return ["runs", "signal", run_id, str(data.get("eventType")), *payload]
    named = [run_id, "--interrupt", interrupt.interrupt_id]
    if interrupt.kind == "approval":
        return ["compensation" if interrupt.compensation else "runs", "approve", *named]
    blanks = {each.get("id"): "..." for each in questions_of(interrupt)}
    return ["runs", "resolve", *named, "--value", to_text({"answers": blanks} if blanks else {})]
