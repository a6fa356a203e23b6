"""Moved. This name goes once nothing imports it."""

from flowkeel.engine.record_types import *  # noqa: F403
from flowkeel.engine.state import execution_key as execution_key
from flowkeel.model.errors import error_payload as error_payload
from flowkeel.model.values import value_of as value_of
