"""Moved. This name goes once nothing imports it."""

from flowkeel.engine.graph.edges import *  # noqa: F403
