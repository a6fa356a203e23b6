"""The runs that need a person, by what they need."""

import asyncio
from typing import Final, NamedTuple

from starlette.responses import Response

from flowkeel.gateway.console.pages.run import CompensationView, compensation_of
from flowkeel.gateway.console.requests import ConsoleRequest
from flowkeel.sdk import Run
from flowkeel.wire.enums import ATTENTION

# Each run that is shown is rebuilt from its log, so pages are short.
_OF_EACH_KIND: Final = 5
_OF_ONE_KIND: Final = 20
_MOST_ENTRIES: Final = 10


class Case(NamedTuple):
    run: Run
    compensation: CompensationView | None


async def attention(request: ConsoleRequest) -> Response:
    client, only = request.client, request.text("kind")
    size, token = (_OF_ONE_KIND, request.text("page")) if only else (_OF_EACH_KIND, None)
    pages = {
        kind: await client.list_runs(attention=kind, page_size=size, page_token=token)
        for kind in ([only] if only else ATTENTION.number)
    }

    async def case_of(run_id: str) -> Case:
        run = await client.get_run(run_id, omit_node_values=True)
        owes = "owes-undo" in run.summary.attention
        return Case(run, await compensation_of(client, run, _MOST_ENTRIES) if owes else None)

    run_ids = {summary.run_id for page in pages.values() for summary in page.items}
    cases = await asyncio.gather(*map(case_of, run_ids))
    return await request.page(
        "attention.html",
        pages=pages,
        cases={case.run.run_id: case for case in cases},
        node_types=await client.list_node_types() if any(case.compensation for case in cases) else [],
    )
