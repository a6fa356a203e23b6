"""The asynchronous client. Each module holds the calls of one subject."""

from flowkeel.sdk._client.administration import AdministrationCalls
from flowkeel.sdk._client.compensation import CompensationCalls
from flowkeel.sdk._client.run_controls import RunControlCalls
from flowkeel.sdk._client.workflows import WorkflowCalls


class Client(WorkflowCalls, RunControlCalls, CompensationCalls, AdministrationCalls):
    """Every call of the API. A refusal is a `FlowkeelError`; a failed run is a result, not an error.

    Share one client among all the tasks of an event loop: their starts and waits travel together.
    """
