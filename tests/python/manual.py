"""The README and the pages of docs/, parsed as a Markdown viewer would."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt

from conftest import ROOT

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


class Block(NamedTuple):
    language: str
    text: str
    line: int


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(PAGES[page].read_text())


def blocks(page):
    fences = (token for token in tokens(page) if token.type == "fence")
    return [Block(fence.info or "text", fence.content, fence.map[0] + 1) for fence in fences]


def commands(block):
    """Those of a shell block, with continued lines joined, and without comments."""
    lines = block.text.replace("\\\n", " ").splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s+)#.*", "", line))]


def inline(page, *types):
    children = (child for token in tokens(page) for child in token.children or [])
    return [child for child in children if child.type in types]


def section(page, heading):
    """The text under a heading, up to the next of any level."""
    pattern = rf"^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)"
    (text,) = re.findall(pattern, PAGES[page].read_text(), re.DOTALL | re.MULTILINE)
    return text
