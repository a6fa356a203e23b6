"""Where the worker's log lines go."""

import logging
from typing import Any

import structlog


def log() -> Any:
    """The program's structlog if it has set one up, otherwise the standard logger `flowkeel.worker`."""
    if structlog.is_configured():
        return structlog.get_logger("flowkeel.worker")
    renderer = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
    return structlog.wrap_logger(logging.getLogger("flowkeel.worker"), processors=[renderer])
