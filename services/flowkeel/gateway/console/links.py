"""The console's own addresses."""

from typing import Final
from urllib.parse import quote, urlencode

from flowkeel.gateway.console.cookies import ROOT

STATIC: Final = f"{ROOT}/static"
RUNS: Final = f"{ROOT}/runs"
ATTENTION: Final = f"{ROOT}/attention"
WORKFLOWS: Final = f"{ROOT}/workflows"
SIGN_IN: Final = f"{ROOT}/sign-in"
SIGN_OUT: Final = f"{ROOT}/sign-out"


def with_query(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def run(run_id: str, below: str = "", **query: object) -> str:
    return with_query(f"{RUNS}/{quote(run_id)}{below}", **query)


def workflow(workflow_id: str, below: str = "", **query: object) -> str:
    return with_query(f"{WORKFLOWS}/{quote(workflow_id, safe='')}{below}", **query)
