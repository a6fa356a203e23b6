"""Moved. This name goes once nothing imports it."""

from flowkeel.engine.secrets.masking import *  # noqa: F403
