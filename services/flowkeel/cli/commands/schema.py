import sys

import msgspec

from flowkeel.cli import terminal
from flowkeel.model.values import encode
from flowkeel.planner.json_schema import definition_schema


def schema() -> None:
    """Print the JSON Schema of definitions, for an editor to complete and check them with."""
    terminal.say_encoded([msgspec.json.format(encode(definition_schema()))], sys.stdout)
