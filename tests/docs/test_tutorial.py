"""Follows the tutorial as a reader would, apart from installing, and compares what it prints."""

import os
import re
import shlex
import subprocess
import sys
import urllib.request
from pathlib import Path

from flowkeel.sdk import BlockingClient
from tests.docs.pages import ROOT, blocks_of, save_files
from tests.support.cluster import Process, clean_environment
from tests.support.servers import free_port

PAGE = ROOT / "docs" / "tutorial.md"


def steady(text):
    """Its lines, without what differs from one run to the next."""
    text = re.sub(r"default/\w+|\b[\d.]+ ?(ms|s)\b", "", text)
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_tutorial(tmp_path):
    save_files(PAGE, tmp_path)
    install, *steps = (block for block in blocks_of(PAGE) if not block.file_name)
    assert install.text.startswith("make install\n")
    address, http = (f"127.0.0.1:{free_port()}" for _ in range(2))
    settings = {"FLOWKEEL_ADDRESS": address, "FLOWKEEL_LISTEN": address, "FLOWKEEL_HTTP": http}
    settings["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    (serve,) = (block for block in steps if block.text.startswith("flowkeel dev"))
    (tmp_path / "variables").touch()

    def type_in(block):
        script = f'. ./variables\n{block.text}echo "RUN=$RUN" > variables'
        options = {"cwd": tmp_path, "env": clean_environment(**settings), "stdin": subprocess.DEVNULL}
        return subprocess.check_output(["sh", "-c", script], stderr=subprocess.STDOUT, text=True, **options)

    printed = ""
    with Process("dev", shlex.split(serve.text), tmp_path, settings) as dev:
        for block in steps:
            if block.language == "text":
                assert set(steady(block.text)) <= set(steady(printed)), f"{block.place}\n{printed}"
            elif block is not serve:
                if "runs approve" in block.text:
                    assert_console_shows_the_run(address, http)
                    dev.restart()
                printed = type_in(block)


def assert_console_shows_the_run(address, http):
    with BlockingClient(address, api_key="") as client:
        (run,) = client.list_runs().items
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{http}") as page:
        assert run.run_id.partition("/")[2] in page.read().decode()
