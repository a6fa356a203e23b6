"""The wheel alone, with no checkout on the path, runs the order example."""

import shutil
import sqlite3
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cluster import ORDER, clean_environment
from tests.support.wheel import build_wheel, install_wheel, run

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(ROOT, tmp_path_factory.mktemp("dist"))


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(wheel):
    expected = {
        path.relative_to(ROOT / top).as_posix()
        for top in ("services", "gen")
        for path in (ROOT / top / "flowkeel").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_installed_wheel_runs_the_demo_from_outside_the_checkout(wheel, tmp_path):
    programs = install_wheel(wheel, tmp_path / "venv")
    python = programs / "python"
    [packages] = (tmp_path / "venv").glob("lib/python*/site-packages")
    example = shutil.copytree(ORDER, tmp_path / "order", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    environment = clean_environment(PYTHONPATH="")
    environment["PATH"] = f"{programs}:{environment['PATH']}"
    options = {"cwd": example, "env": environment}
    assert run(python, "-c", "import flowkeel; print(*flowkeel.__path__)", **options).split() == [
        str(packages / "flowkeel")
    ]

    ledger = run("sh", "demo.sh", **options).rpartition("first order only")[2]

    assert [line.split()[0] for line in ledger.strip().splitlines()] == [
        *("reserve-1", "charge-2", "pack-3", "dispatch-4"),
        *("reserve-5", "charge-6", "pack-7", "unpack-8", "refund-9", "release-10"),
        "balance",
    ]
    assert ledger.split()[-1] == "1250"


def test_the_examples_ledger_takes_an_effect_once(tmp_path):
    program = "from order_ledger import record; print(*(record(e, 'r', 'charge', 's', 5) for e in 'aab'))"
    path = tmp_path / "ledger.db"
    printed = run(sys.executable, "-c", program, cwd=ORDER, env=clean_environment(ORDER_LEDGER=path))
    assert printed.split() == ["charge-1", "charge-1", "charge-2"]
    with closing(sqlite3.connect(path)) as ledger:
        assert ledger.execute("SELECT sum(cents), sum(deliveries) FROM entries").fetchone() == (10, 3)
