"""Moved. This name goes once nothing imports it."""

from flowkeel.engine.nodes.task import *  # noqa: F403
