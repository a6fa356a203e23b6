"""A definition's triggers, as the schedules that the scheduler keeps."""

from datetime import UTC, datetime
from functools import cache
from typing import Final

from flowkeel.model import shapes
from flowkeel.model.bindings import Constant
from flowkeel.model.plan import Schedule
from flowkeel.planner.drafting.bindings import Argument, by_name
from flowkeel.planner.drafting.nodes import unsupported
from flowkeel.planner.drafting.variables import InputChecker
from flowkeel.planner.reading.fields import conform
from flowkeel.planner.report import Place, Report

_ANY_TIME: Final = datetime(2000, 1, 1, tzinfo=UTC)


def schedules_of(
    triggers: list[shapes.Trigger], checker: InputChecker, report: Report
) -> tuple[Schedule, ...]:
    report.unique([trigger.id for trigger in triggers], "triggers", "id")
    schedules = []
    for number, trigger in enumerate(triggers):
        place = ("triggers", number)
        if trigger.type == "schedule":
            schedule = _schedule(trigger, checker, (*place, "config"), report)
            schedules += [schedule] if trigger.enabled else []
        elif trigger.enabled and trigger.type != "manual":
            unsupported(report, (*place, "type"), f"{trigger.type} triggers")
        if trigger.enabled and trigger.node_id is not None:
            unsupported(report, (*place, "nodeId"), "starting a run at one node")
    return tuple(schedules)


def _schedule(trigger: shapes.Trigger, checker: InputChecker, place: Place, report: Report) -> Schedule:
    config = conform(trigger.config or {}, shapes.ScheduleConfig, place, report)
    _check_cron(config.cron, (*place, "cron"), report)
    if config.timezone != "UTC" and config.timezone not in _time_zones():
        hint = report.suggest(config.timezone, _time_zones())
        report.add(
            "invalid_field", (*place, "timezone"), "expected an IANA time zone, such as Europe/Berlin", hint
        )
    inputs = by_name(config.inputs or {})
    given = {name: Argument((*place, "inputs", name), Constant(value)) for name, value in inputs.items()}
    checker.check(given, (*place, "inputs"), report)
    return Schedule(trigger.id, config.cron, config.timezone, config.overlap, config.catch_up, inputs)


def _check_cron(expression: str, place: Place, report: Report) -> None:
    from cronsim import CronSim, CronSimError

    hint = 'minute, hour, day of month, month and day of week, as in "30 2 * * *"'
    try:
        next(CronSim(expression, _ANY_TIME))
    except CronSimError as error:
        report.add("invalid_field", place, f"expected a cron expression: {str(error).lower()}", hint)
    except ValueError:
        report.add("invalid_field", place, "expected a cron expression", hint)
    except StopIteration:
        report.add("invalid_field", place, "expected a cron expression that some day matches")


@cache
def _time_zones() -> set[str]:
    from zoneinfo import available_timezones

    return available_timezones() - {"localtime"}  # which would differ between replicas
