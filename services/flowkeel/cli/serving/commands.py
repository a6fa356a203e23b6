"""`flowkeel serve` and `flowkeel dev`. Services are imported only once one is to run."""

from dataclasses import replace
from typing import Any, Final

import typer

from flowkeel.cli.options import HttpAllow, Nodes
from flowkeel.cli.serving import options
from flowkeel.cli.serving.options import (
    LimitOptions,
    NatsOptions,
    ProcessOptions,
    SchedulerOptions,
    SecurityOptions,
    with_groups,
)

SCHEDULER: Final = "127.0.0.1:7470"
PLANNER: Final = "127.0.0.1:7471"
COMPENSATION: Final = "127.0.0.1:7472"
GATEWAY: Final = "127.0.0.1:7480"

serve_app = typer.Typer(help="Serve one service. They can start in any order.", rich_markup_mode=None)


@serve_app.command()
@with_groups
def planner(
    *,
    listen: options.Listen = PLANNER,
    database: options.Database,
    health_listen: options.HealthListen = None,
    security: SecurityOptions,
    limits: LimitOptions,
    process: ProcessOptions,
) -> None:
    """Validates, compiles and stores definitions."""
    from flowkeel.cli.serving import settings
    from flowkeel.hosting import services

    service = services.planner(listen, health_listen, security, database, settings.limits_of(limits))
    _serve("planner", service, process)


@serve_app.command()
@with_groups
def scheduler(
    *,
    listen: options.Listen = SCHEDULER,
    advertise: options.Advertise = None,
    database: options.Database,
    planner: options.PlannerAddress = PLANNER,
    compensation: options.CompensationAddress = COMPENSATION,
    health_listen: options.HealthListen = None,
    nats: NatsOptions,
    security: SecurityOptions,
    tuning: SchedulerOptions,
    limits: LimitOptions,
    process: ProcessOptions,
) -> None:
    """Runs workflows, and serves the whole gRPC API."""
    from flowkeel.cli.serving import settings
    from flowkeel.hosting import services
    from flowkeel.hosting.host import endpoint

    service = services.scheduler(
        listen,
        health_listen,
        security,
        database,
        advertise=advertise,
        nats=settings.bus_settings(nats),
        settings=replace(
            settings.scheduler_settings(tuning, limits, security),
            planner=endpoint(planner, security),
            compensation=endpoint(compensation, security),
        ),
    )
    _serve("scheduler", service, process)


@serve_app.command()
@with_groups
def compensation(
    *,
    listen: options.Listen = COMPENSATION,
    health_listen: options.HealthListen = None,
    security: SecurityOptions,
    process: ProcessOptions,
) -> None:
    """Decides what to undo, and in which order. It stores nothing."""
    from flowkeel.hosting import services

    _serve("compensation", services.compensation(listen, health_listen, security), process)


@serve_app.command()
@with_groups
def gateway(
    *,
    listen: options.Listen = GATEWAY,
    scheduler: options.SchedulerAddress = SCHEDULER,
    health_listen: options.HealthListen = None,
    security: SecurityOptions,
    process: ProcessOptions,
) -> None:
    """Serves the REST API and the console."""
    from flowkeel.hosting import services

    _serve("gateway", services.gateway(listen, health_listen, security, scheduler), process)


@with_groups
def dev(
    *,
    listen: options.Listen = SCHEDULER,
    http: options.Http = GATEWAY,
    database: options.Database = "",
    nodes: Nodes = None,
    http_allow: HttpAllow = None,
    nats: NatsOptions,
    nats_port: options.NatsPort = 0,
    security: SecurityOptions,
    tuning: SchedulerOptions,
    limits: LimitOptions,
    process: ProcessOptions,
) -> None:
    """Serve every service in one process.

    Runs are kept in SQLite under .flowkeel/ unless --database says otherwise. Without --nats it starts
    the nats-server on PATH, if there is one.
    """
    from flowkeel.cli import terminal
    from flowkeel.cli.nodes import load
    from flowkeel.cli.serving import settings
    from flowkeel.hosting.development import development

    engine = development(
        listen,
        http=http or None,
        database_url=database,
        nats=settings.bus_settings(nats),
        nats_port=nats_port,
        nodes=load(nodes, http_allow),
        security=security,
        settings=settings.scheduler_settings(tuning, limits, security),
        announce=terminal.tell,
    )
    _serve("dev", engine, process)


def _serve(name: str, service: Any, process: ProcessOptions) -> None:
    from flowkeel.hosting.process import run_until_signalled

    run_until_signalled(name, service, **vars(process))
