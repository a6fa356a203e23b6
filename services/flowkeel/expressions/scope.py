"""The values that a run's templates and expressions can see."""

from collections.abc import Mapping

from msgspec import Struct

from flowkeel.expressions.cel.budget import Meter
from flowkeel.model.values import ABSENT, Json, JsonObject


class Scope(Struct, gc=False):
    """What bindings can see, in fields named after a `Root`. With a `meter` they share one budget."""

    run_id: str
    inputs: JsonObject
    vars: JsonObject
    outputs: Mapping[str, JsonObject]
    item: Json = ABSENT
    index: Json = ABSENT
    branches: Json = ABSENT
    source: Json = ABSENT
    meter: Meter | None = None
