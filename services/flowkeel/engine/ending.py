"""Moved. This name goes once nothing imports it."""

from flowkeel.engine.lifecycle.ending import *  # noqa: F403
