"""Moved. This name goes once nothing imports it."""

from flowkeel.engine.lifecycle.start import *  # noqa: F403
