"""The code in the README and docs/, for the tests that run it."""

import re
from typing import NamedTuple

import pytest
from harness import ROOT

# These pages show whole files and the commands that run them, and are tested from top to bottom.
WALKTHROUGHS = ["tutorial", "choosing"]


class Block(NamedTuple):
    page: str
    line: int
    language: str
    code: str

    def __repr__(self):
        return f"{self.page}:{self.line}"


def blocks_of(path):
    text = path.read_text()
    for found in re.finditer(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        yield Block(path.stem, text.count("\n", 0, found.start()) + 1, found[1], found[2])


def each_block(language):
    """Runs a test for each block in the language. Walkthroughs have a test of their own."""
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    found = [b for page in pages for b in blocks_of(page) if b.page not in WALKTHROUGHS]
    return pytest.mark.parametrize("block", [b for b in found if b.language == language], ids=repr)


def shown_output(block):
    """What the comments say that the block prints, each with its blanks made single."""
    comments = re.findall(r"print\(.*\) +(?:-->|#) (.*)", block.code)
    return [" ".join(comment.split()) for comment in comments]


def assert_prints(block, run):
    printed = " ".join(run.stdout.split())
    assert [text for text in shown_output(block) if text not in printed] == [], run
