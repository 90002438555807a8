"""The reference pages say what the package does."""

import re

import pytest

from conftest import ROOT
from plait import ops


@pytest.mark.parametrize("page", ["python.md", "zero-copy.md"])
def test_the_examples_hold(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert examples
    names = {}
    for example in examples:
        exec(example, names)


def test_every_operator_is_listed():
    section = re.search(
        r"### `ops`(.*?)\n## ", (ROOT / "docs" / "python.md").read_text(), re.DOTALL
    )
    assert sorted(re.findall(r"`(\w+)`", section[1])) == sorted(ops.__all__)
