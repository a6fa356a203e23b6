"""The command line reaches every call of the API."""

from flowkeel.sdk._batch import Batch
from flowkeel.sdk._connection import Connection
from flowkeel.v1 import compensation_pb2, key_pb2, run_pb2, schedule_pb2, workflow_pb2
from tests.cli.support import NODES, gate, write

COMMANDS = """
    register whole.json --dry-run; workflows list; workflows versions whole; workflows show whole;
    workflows plan whole; workflows node-types; workflows declare {nodes};
    schedules list; schedules pause whole none; schedules resume whole none;
    runs list; runs show {run}; runs events {run}; runs effects {run}; runs ancestry {run};
    runs pause {run}; runs resume {run}; runs signal {run} ping; runs approve {run}; runs result {run};
    runs fork {run}; runs cancel {run}; runs retry {run}; runs cancel {run} --keep-effects;
    compensation list; compensation show {run}; compensation audit {run}; compensation request {run};
    compensation retry {run}; compensation skip {run} --justification why;
    compensation substitute {run} some.type; compensation terminate {run};
    compensation confirm {run}; compensation dismiss {run} --justification why;
    keys create --tenant a --principal b --scope read; keys list; keys revoke none; keys whoami;
    events republish --since 1ms; capabilities
"""


def test_every_public_call_has_a_command(remote, monkeypatch):
    sent = {"BatchRequest"}

    def spy(owner, name, request_in):
        method = getattr(owner, name)

        def noting(*arguments, **options):
            sent.add(type(request_in(arguments)).__name__)
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, noting)

    spy(Connection, "once", lambda arguments: arguments[2])
    spy(Connection, "stream", lambda arguments: arguments[2])
    spy(Batch, "call", lambda arguments: arguments[1].ListFields()[-1][1])
    remote("register", write("whole", gate()))
    run_id = remote("start", "whole").out.strip()
    for command in COMMANDS.split(";"):
        remote(*(word.format(run=run_id, nodes=NODES) for word in command.split()))

    modules = (compensation_pb2, key_pb2, run_pb2, schedule_pb2, workflow_pb2)
    services = [service for module in modules for service in module.DESCRIPTOR.services_by_name.values()]
    calls = [method for service in services for method in service.methods]
    unused = {method.name for method in calls if method.input_type.name not in sent}
    # The first is done by ListRunEvents, and the second is for browsers.
    assert unused == {"StreamRunEvents", "OpenSession"}
