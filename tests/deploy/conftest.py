import re
import shutil

import pytest

from tests.deploy.backends import Backends
from tests.deploy.control_plane import ROOT, control_plane
from tests.support.wheel import build_wheel, install_wheel


@pytest.fixture(scope="package")
def api(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as started:
        yield started


@pytest.fixture(scope="package")
def programs(tmp_path_factory):
    """The folder of `flowkeel`, from a wheel that is built of only what the Dockerfile copies."""
    folder = tmp_path_factory.mktemp("image")
    source = folder / "source"
    source.mkdir()
    admitted = (ROOT / ".dockerignore").read_text().split()
    for line in re.findall(r"^COPY (?!--from)(.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE):
        *patterns, destination = line.split()
        for pattern in patterns:
            assert f"!{pattern}" in admitted
            for path in ROOT.glob(pattern):
                if path.is_dir():
                    shutil.copytree(path, source / destination, ignore=shutil.ignore_patterns("__pycache__"))
                else:
                    shutil.copy(path, source / destination)
    return install_wheel(build_wheel(source, folder), folder / "venv")


@pytest.fixture(scope="package")
def backends(tmp_path_factory):
    with Backends(tmp_path_factory.mktemp("backends")) as started:
        yield started
