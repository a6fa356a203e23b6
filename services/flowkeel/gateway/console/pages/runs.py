"""The list of runs."""

from datetime import UTC, datetime, timedelta
from typing import Final

from starlette.responses import Response

from flowkeel.gateway.console import links
from flowkeel.gateway.console.visit import Visit, see
from flowkeel.model.errors import FlowkeelError
from flowkeel.wire.enums import COMPENSATION_STATUS, RUN_STATUS

_PAGE: Final = 50
_PERIODS: Final = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}


async def home(_: Visit) -> Response:
    return see(links.RUNS)


async def listing(visit: Visit) -> Response:
    if wanted := visit.text("id").strip():
        assert visit.identity is not None
        return see(links.run(wanted if "/" in wanted else f"{visit.identity.tenant}/{wanted}"))
    period = _PERIODS.get(visit.text("within"))
    if visit.text("within") and not period:
        raise FlowkeelError("validation_error", f"within: expected one of {', '.join(_PERIODS)}")
    tags = [tag for tag in visit.request.query_params.getlist("tag") if tag]
    runs = await visit.engine.list_runs(
        workflow_id=visit.text("workflow").strip(),
        status=visit.text("status") or None,
        compensation_status=visit.text("undo") or None,
        tags=tags,
        created_from=datetime.now(UTC) - period if period else None,
        page_size=_PAGE,
        page_token=visit.text("page"),
    )
    return await visit.page(
        "runs.html",
        runs=runs,
        tags=tags,
        statuses=RUN_STATUS.number,
        rollups=COMPENSATION_STATUS.number,
        periods=_PERIODS,
    )
