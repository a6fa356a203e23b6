"""Structured logs on standard error: JSON lines, or text when that is a terminal."""

import logging
import sys
from collections.abc import Sequence
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from flowkeel.model.ids import tenant_of


def configure_logging(
    level: str = "info", *, as_json: bool | None = None, context: Sequence[Processor] = ()
) -> None:
    """Also takes libraries' logs, unless the program has already given `logging` a handler."""
    if as_json is None:
        as_json = not sys.stderr.isatty()
    number = logging.getLevelNamesMapping()[level.upper()]
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        *context,
        _add_tenant,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        # A plain traceback: the richer ones show local variables, which hold users' values.
        structlog.processors.format_exc_info,
    ]
    renderer: Processor = (
        structlog.processors.JSONRenderer()
        if as_json
        else structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(),
            repr_native_str=True,  # escapes control characters in users' text
            exception_formatter=structlog.dev.plain_traceback,
        )
    )
    structlog.configure(
        processors=[*processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(number),
        logger_factory=_standard_error,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=renderer, foreign_pre_chain=[structlog.stdlib.add_logger_name, *processors]
        )
    )
    logging.basicConfig(handlers=[handler], level=max(number, logging.WARNING))


def _standard_error(*_: Any) -> structlog.WriteLogger:
    # Looked up for each line, since a live display replaces sys.stderr while it shows.
    return structlog.WriteLogger(sys.stderr)


def _add_tenant(_logger: Any, _level: str, line: EventDict) -> EventDict:
    """Code logs `run_id` and `node_id`; the tenant follows from the first."""
    run_id = line.get("run_id")
    if isinstance(run_id, str):
        line.setdefault("tenant", tenant_of(run_id))
    return line
