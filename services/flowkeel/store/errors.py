"""Why the store did not do as asked."""

from flowkeel.model.errors import FlowkeelError


class StoreUnavailable(FlowkeelError):
    """The database did not answer. A write that raised this may or may not have happened."""

    def __init__(self, message: str) -> None:
        super().__init__("service_unavailable", message, retry_after_ms=500)


class DataDamaged(StoreUnavailable):
    """The database answered that something which the statement reads is damaged on its disk."""


class Unstorable(FlowkeelError):
    """A value does not fit its column, so nothing was written."""

    def __init__(self) -> None:
        message = (
            "the database cannot store this: it takes only names without NUL, and numbers within 64 bits"
        )
        super().__init__("validation_error", message)


class CommitRefused(Exception):
    """Nothing of the commit was written, for these reasons."""

    def __init__(self, lost_partitions: set[int], stale_tenants: set[str], existing_runs: set[str]) -> None:
        super().__init__("the commit was refused")
        self.lost_partitions = lost_partitions
        self.stale_tenants = stale_tenants
        self.existing_runs = existing_runs  # the run or a log row is already there, or it was purged


class RevisionConflict(Exception):
    """The tenant's catalogue changed since it was read, so nothing was registered."""
