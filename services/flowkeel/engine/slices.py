"""Moved. This name goes once nothing imports it."""

from flowkeel.engine.step import *  # noqa: F403
