"""The one validator and compiler. It is pure: documents and a catalogue in, plans or every issue out."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from flowkeel.model.errors import Issue
from flowkeel.model.limits import DEFAULT_LIMITS, Limits
from flowkeel.model.plan import Plan
from flowkeel.model.values import ABSENT, JsonObject, to_text
from flowkeel.planner.catalogue import Catalogue
from flowkeel.planner.checks.linking import Linker
from flowkeel.planner.drafting.draft import Draft, check_size
from flowkeel.planner.reading.documents import Document, SourceText
from flowkeel.planner.reading.fields import json_type
from flowkeel.planner.report import path_text

__all__ = ["Catalogue", "Compiled", "Document", "compile_documents"]


class Compiled(Struct, frozen=True):
    """`plans` has the documents' in order, then their registered children's; or none, given any issue."""

    plans: dict[str, Plan]
    definitions: dict[str, JsonObject]  # the documents', in order
    issues: list[Issue]
    deferred: list[Issue]  # the checks that were not made, for want of a catalogue


def compile_documents(
    documents: Iterable[Document],
    catalogue: Catalogue | None = None,
    limits: Limits = DEFAULT_LIMITS,
    *,
    stored: bool = False,
) -> Compiled:
    """`stored` is true for registered versions, which are spared the checks that only stop a registration."""
    batch = _Batch(limits)
    for document in documents:
        batch.add(document, stored=stored)
    definitions = {workflow_id: draft.value for workflow_id, draft in batch.by_id.items()}
    registered = catalogue.workflows if catalogue else None
    if registered is not None:
        batch.add_children(registered)
    workflow_ids = None if registered is None else {*registered, *batch.by_id}
    linker = Linker(batch.by_id, catalogue.node_types if catalogue else None, workflow_ids)
    linker.link(batch.drafts)
    issues = [issue for source in batch.sources for issue in source.issues()]
    deferred = [
        Issue("deferred", path_text(place), message, document=source.name or None)
        for source in batch.sources
        for message, place in source.report.deferred.items()
    ]
    plans = {} if issues else {workflow_id: draft.plan for workflow_id, draft in batch.by_id.items()}
    return Compiled(plans, definitions, issues, deferred)


class _Batch:
    """Definitions that are compiled together, and so may call one another."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.sources: list[SourceText] = []
        self.drafts: list[Draft] = []
        self.by_id: dict[str, Draft] = {}

    def add(self, document: Document, *, stored: bool) -> None:
        source = SourceText(document, self._limits, stored=stored)
        self.sources.append(source)
        value, report = source.value, source.report
        if value is ABSENT:
            return
        if not isinstance(value, dict):
            found = "nothing" if value is None else json_type(value)
            report.add(
                "invalid_field", (), f"expected a definition, an object with id and nodes, found {found}"
            )
        elif check_size(value, self._limits, report):
            draft = Draft(value, report, self._limits)
            self.drafts.append(draft)
            workflow_id = draft.definition.id
            if workflow_id and self.by_id.setdefault(workflow_id, draft) is not draft:
                report.add(
                    "duplicate_id", ("id",), f"expected one definition of {workflow_id}, found another"
                )

    def add_children(self, registered: Mapping[str, JsonObject]) -> None:
        asked = set(self.by_id)
        for draft in self.drafts:  # grows as children are added
            for child in (call.workflow_id for call in draft.calls):
                if child and child not in asked and child in registered:
                    asked.add(child)
                    self.add(Document(child, to_text(registered[child])), stored=True)
