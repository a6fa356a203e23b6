"""Every page's code, definitions, commands and links, each checked as far as it can stand alone."""

import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from flowkeel.cli.main import COMMANDS, load_command
from flowkeel.model.values import to_text
from flowkeel.planner.compiler import Document, compile_documents
from tests.docs.pages import PAGES, ROOT, blocks_of, save_files
from tests.support.cluster import FLOWKEEL, Process, clean_environment
from tests.support.servers import free_port

# A part of a definition may name nodes that it does not show.
NOT_SHOWN = {"dangling_ref", "unknown_edge_target"}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(language):
    return [block for page in PAGES for block in blocks_of(page) if block.language == language]


def each_block(found):
    return pytest.mark.parametrize("block", found, ids=[block.place for block in found])


def is_a_test(block):
    return block.file_name and "def test_" in block.text


def as_definition(part):
    """A definition around a list of nodes, some edges or one node's inputs. None for other YAML."""
    node = {"id": "any", "typeId": "core.identity"}
    match part:
        case [{"typeId": _}, *_]:
            return {"id": "part", "nodes": part}
        case {"edges": _}:
            return {"id": "part", "nodes": [node], **part}
        case {"inputs": _}:
            return {"id": "part", "nodes": [node | part]}
    return None


@each_block(blocks("yaml"))
def test_yaml_is_valid(block):
    for value in yaml.safe_load_all(block.text):
        if isinstance(value, dict) and {"id", "nodes"} <= value.keys():
            assert compile_documents([Document(block.place, block.text)], None).issues == []
        elif definition := as_definition(value):
            issues = compile_documents([Document(block.place, to_text(definition))], None).issues
            assert [issue for issue in issues if issue.kind not in NOT_SHOWN] == []


@each_block(blocks("python"))
def test_python_compiles_and_its_imports_exist(block):
    compile(block.text, block.place, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if is_a_test(block):
        return  # it is run whole below, beside the files of its page that it imports
    for statement in ast.parse(block.text).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            exec(ast.unparse(statement), {})


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    address = f"127.0.0.1:{free_port()}"
    command = [*FLOWKEEL, "dev", "--listen", address, "--http", ""]
    with Process("dev", command, tmp_path_factory.mktemp("engine"), address=address) as process:
        yield process


@each_block([each for each in blocks("python") if "asyncio.run(" in each.text and "Client()" in each.text])
def test_a_whole_program_completes_its_run(block, engine, tmp_path):
    environment = clean_environment(FLOWKEEL_ADDRESS=engine.address)
    printed = subprocess.check_output([sys.executable, "-c", block.text], cwd=tmp_path, env=environment)
    assert b"completed" in printed


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name != "tutorial.md" and any(map(is_a_test, blocks_of(page)))],
    ids=lambda page: page.name,
)
def test_a_pages_own_tests_pass(page, tmp_path):
    save_files(page, tmp_path)
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@every_page
def test_commands_and_their_options_exist(page):
    script = "".join(block.text for block in blocks_of(page) if block.language == "sh").replace("\\\n", " ")
    for line in re.findall(
        r"(?:^|\$\(|\| )flowkeel ((?:[^|)#'\"\n]|'[^']*'|\"[^\"]*\")*)", script, re.MULTILINE
    ):
        name, *words = shlex.split(line)
        if name in ("--help", "--version"):
            continue
        assert name in COMMANDS, line
        command = load_command(name)
        if hasattr(command, "commands"):
            command = command.commands[words[0]]
        known = {option for each in command.params for option in (*each.opts, *each.secondary_opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


@every_page
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            assert heading in anchors_of(linked), f"{target}#{heading}"


def anchors_of(page: Path):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
