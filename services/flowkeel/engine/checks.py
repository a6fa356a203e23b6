"""Moved. This name goes once nothing imports it."""

from flowkeel.engine.refusals import *  # noqa: F403
