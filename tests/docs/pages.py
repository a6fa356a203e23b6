"""The fenced blocks of the manual."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


class Block(NamedTuple):
    language: str
    text: str
    place: str

    @property
    def file_name(self):
        """A block that the reader saves starts with its name, as a comment."""
        named = re.match(r"# ([\w-]+\.(?:py|yaml))\n", self.text)
        return named and named[1]


def blocks_of(page):
    text = page.read_text("utf-8")
    return [
        Block(found[1], found[2], f"{page.name}:{text.count(chr(10), 0, found.start()) + 1}")
        for found in re.finditer(r"^```(\w*)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    ]


def save_files(page, folder):
    for block in blocks_of(page):
        if block.file_name:
            (folder / block.file_name).write_text(block.text, "utf-8")
