"""An exception that escapes a command, as one message and an exit status."""

from flowkeel.cli import exits, terminal
from flowkeel.cli.views.issues import error_line, issue_lines
from flowkeel.model.errors import FlowkeelError


def report(error: Exception) -> int:
    """Anything that is not a refusal is a fault of ours, and is raised again with its traceback."""
    match error:
        case BrokenPipeError():
            terminal.discard_output()
            return exits.PIPE_CLOSED
        case FlowkeelError():
            terminal.tell(error_line(error.code, error.message))
            for issue in error.issues:
                if issue.message not in error.message:
                    terminal.tell(*issue_lines(issue, []))
        case OSError():
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            terminal.tell(error_line("", cause))
        case UnicodeEncodeError():
            terminal.tell(error_line("", "expected arguments in UTF-8, found other bytes"))
        case _:
            raise error
    return exits.REFUSED
