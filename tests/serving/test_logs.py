import json
import subprocess
import sys

PROGRAM = """
import logging, sys, structlog
from flowkeel.serving.logs import configure_logging

configure_logging("info", as_json=None if sys.argv[1] == "pipe" else False)
log = structlog.get_logger()
log.debug("hidden")
log.info("started", run_id="acme/r1", node_id="a\\x1b[2J\\nb")
logging.getLogger("library").warning("from %s", "a library")
try:
    secret = "hunter" + "2"
    raise KeyError("fault")
except KeyError:
    log.exception("failed")
"""


def logged(kind):
    done = subprocess.run([sys.executable, "-c", PROGRAM, kind], capture_output=True, text=True, check=True)
    assert done.stdout == ""
    assert "hunter2" not in done.stderr
    return done.stderr


def test_a_pipe_gets_json_lines_with_tenant_run_and_node():
    started, library, failed = map(json.loads, logged("pipe").splitlines())
    assert (started["tenant"], started["run_id"], started["node_id"]) == ("acme", "acme/r1", "a\x1b[2J\nb")
    assert (library["event"], library["level"], library["logger"]) == ("from a library", "warning", "library")
    assert failed["exception"].endswith("KeyError: 'fault'")


def test_text_spells_out_control_characters():
    assert r"node_id='a\x1b[2J\nb'" in logged("text")
