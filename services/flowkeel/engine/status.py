"""Moved. This name goes once nothing imports it."""

from flowkeel.engine.lifecycle.status import *  # noqa: F403
