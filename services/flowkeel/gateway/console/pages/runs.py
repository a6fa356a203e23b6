"""The list of runs."""

from datetime import UTC, datetime, timedelta
from typing import Final

from starlette.responses import Response

from flowkeel.gateway.console import links
from flowkeel.gateway.console.requests import ConsoleRequest, see
from flowkeel.model.errors import FlowkeelError
from flowkeel.wire.enums import COMPENSATION_STATUS, RUN_STATUS

_PAGE: Final = 50
_PERIODS: Final = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}


async def home(_: ConsoleRequest) -> Response:
    return see(links.RUNS)


async def listing(request: ConsoleRequest) -> Response:
    if wanted := request.text("id").strip():
        assert request.identity is not None
        return see(links.run(wanted if "/" in wanted else f"{request.identity.tenant}/{wanted}"))
    period = _PERIODS.get(request.text("within"))
    if request.text("within") and not period:
        raise FlowkeelError("validation_error", f"within: expected one of {', '.join(_PERIODS)}")
    tags = [tag for tag in request.http.query_params.getlist("tag") if tag]
    runs = await request.client.list_runs(
        workflow_id=request.text("workflow").strip(),
        status=request.text("status") or None,
        compensation_status=request.text("undo") or None,
        tags=tags,
        created_from=datetime.now(UTC) - period if period else None,
        page_size=_PAGE,
        page_token=request.text("page"),
    )
    return await request.page(
        "runs.html",
        runs=runs,
        tags=tags,
        statuses=RUN_STATUS.number,
        compensation_statuses=COMPENSATION_STATUS.number,
        periods=_PERIODS,
    )
