"""When a cron expression fires. The daylight-saving rule is cronsim's, stated in docs/schedules.md."""

from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from flowkeel.model.plan import Schedule


def next_slot(schedule: Schedule, after_ms: int) -> int | None:
    """The first slot later than `after_ms`, if there will be one."""
    fields = schedule.cron.split()
    # cronsim applies its rule only to five fields, so it finds the minutes and the seconds are added
    # here. A start that is a minute early covers the slots left in the current minute.
    start = datetime.fromtimestamp(after_ms // 1000 - 60, ZoneInfo(schedule.timezone))
    seconds = sorted(CronSim(schedule.cron, start).seconds)
    for minute in CronSim(" ".join(fields[-5:]), start):
        for second in seconds:
            slot_ms = (int(minute.timestamp()) + second) * 1000
            if slot_ms > after_ms:  # from within a repeated hour, cronsim can name its first pass
                return slot_ms
    return None


def latest_slot(schedule: Schedule, first_ms: int, until_ms: int) -> int:
    """The last slot up to `until_ms`, given one at `first_ms`. By bisection: there may be millions."""
    while first_ms < until_ms:
        middle_ms = (first_ms + until_ms) // 2
        slot_ms = next_slot(schedule, middle_ms)
        if slot_ms is not None and slot_ms <= until_ms:
            first_ms = slot_ms
        else:
            until_ms = middle_ms
    return first_ms
