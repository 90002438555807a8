"""The manual's links lead somewhere, and every page can be reached."""

import re
from itertools import pairwise
from urllib.parse import urlsplit

import pytest

from conftest import ROOT
from manual import PAGES, inline, tokens


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = [text for tag, text in pairwise(tokens(page)) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", text.content.lower()).replace(" ", "-") for text in headings}


def links(page):
    """The path and the anchor of each link or image that stays in the repository."""
    for token in inline(page, "link_open", "image"):
        address = urlsplit(token.attrGet("href") or token.attrGet("src"))
        if not address.scheme:
            path = PAGES[page].parent / address.path if address.path else PAGES[page]
            yield path.resolve(), address.fragment


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path.name))
    ]
    assert broken == []


@pytest.mark.parametrize("page", PAGES)
def test_the_source_files_that_a_page_names_exist(page):
    source = re.compile(r"(bench|codegen|compiler|include/plait|passes|python|runtime|tests)/\S*")
    spans = [token.content for token in inline(page, "code_inline")]
    assert [path for path in filter(source.fullmatch, spans) if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links("README.md")}
    assert set(PAGES.values()) - linked == {PAGES["README.md"]}
