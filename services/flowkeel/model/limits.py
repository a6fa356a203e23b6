"""Size limits. Past one, a request or node gets one quick refusal that names it."""

from msgspec import Struct

from flowkeel.model.errors import FlowkeelError

MIB = 1024 * 1024
MAX_DURATION_MS = 100 * 365 * 86_400_000  # keeps every due time inside a timestamp's range


class Limits(Struct, frozen=True):
    definition_bytes: int = 8 * MIB
    nodes: int = 10_000
    edges: int = 100_000
    value_bytes: int = 4 * MIB
    value_depth: int = 128
    node_executions: int = 100_000
    map_items: int = 50_000
    child_depth: int = 32


DEFAULT_LIMITS = Limits()
# A run keeps these from its start. Its log names only those that differ from the defaults above, so
# changing a default needs a new stored format.
RUN_LIMITS = ("value_bytes", "value_depth", "node_executions", "map_items", "child_depth")


def pinned(*limits: Limits) -> dict[str, int]:
    """The most generous of each, as a run's log holds them."""
    most = {name: max(getattr(each, name) for each in limits) for name in RUN_LIMITS}
    return {name: value for name, value in most.items() if value != getattr(DEFAULT_LIMITS, name)}


def exceeded(what: str, name: str, limit: int, observed: int | None = None) -> FlowkeelError:
    """The refusal for passing the limit called `name`, a field of `Limits`."""
    found = "" if observed is None else f", found {observed}"
    return FlowkeelError(
        "payload_too_large",
        f"{what}: the limit {name} is {limit}{found}",
        details={"limitName": name, "limit": limit, "observed": observed},
    )
