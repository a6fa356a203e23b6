"""Opens the bus that the settings name."""

from flowkeel.bus.bus import Bus, LocalBus
from flowkeel.bus.settings import BusSettings

__all__ = ["Bus", "BusSettings", "open_bus"]


async def open_bus(settings: BusSettings) -> Bus:
    """Succeeds even while NATS is unreachable. Refuses only settings that could never work."""
    if not settings.url:
        return LocalBus()
    from flowkeel.bus.jetstream import JetStreamBus  # nats is slow to import

    bus = JetStreamBus(settings)
    await bus.start()
    return bus
