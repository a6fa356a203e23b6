"""Moved. This name goes once nothing imports it."""

from flowkeel.engine.secrets.secret_parts import *  # noqa: F403
