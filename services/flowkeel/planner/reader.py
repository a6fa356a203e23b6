"""Moved. This name goes once nothing imports it."""

from flowkeel.planner.reading.documents import *  # noqa: F403
