import shlex
from pathlib import Path

from tests.docs.pages import ROOT, blocks_of


def test_the_first_workflow_fails_and_is_refunded(cli):
    blocks = blocks_of(ROOT / "README.md")
    for language, name in (("yaml", "order.yaml"), ("python", "nodes.py")):
        Path(name).write_text(next(each.text for each in blocks if each.language == language))
    command = next(each.text for each in blocks if "flowkeel run order.yaml" in each.text)
    outcome = cli(*shlex.split(command)[1:])
    assert outcome.status == 1
    assert outcome.row("Undo").startswith("✓ Undo completed: 1 undone")
