"""Exit statuses, which scripts rely on."""

from typing import Final

OK: Final = 0
FAILED: Final = 1  # the run failed or was cancelled
REFUSED: Final = 2
WAITING: Final = 3  # the run has not ended, and can be carried on
INTERRUPTED: Final = 130  # as a shell reports SIGINT
PIPE_CLOSED: Final = 141  # as a shell reports SIGPIPE


def for_run(status: str) -> int:
    return {"completed": OK, "failed": FAILED, "cancelled": FAILED}.get(status, WAITING)
