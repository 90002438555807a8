"""HTML and SVG, in which every string is text unless `element` made it."""

import html
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from plait._formats import printable

_LONGEST_TEXT = 600


class Markup(str):
    """A string that is safe to put in a page as it is."""


Content: TypeAlias = "str | int | Iterable[Content] | None"


def columns(text: str) -> int:
    """How wide the text is in a monospaced font."""
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def abridge(text: str, width: int) -> str:
    """Spells out invisible characters, and cuts the middle, since names differ at either end."""
    text = printable(text)
    kept = min(width, len(text))
    cut = text
    while columns(cut) > width:
        kept -= 1
        cut = f"{text[: kept // 2]}…{text[len(text) - (kept + 1) // 2 :]}"
    return cut


def lines(texts: Iterable[str], width: int = _LONGEST_TEXT) -> Markup:
    return Markup("\n".join(html.escape(abridge(text, width)) for text in texts))


def join(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str | int):
        return lines([str(content)])
    return Markup("".join(map(join, content or ())))


def element(tag: str, *content: Content, **attributes: str | float | None) -> Markup:
    """`class_` is spelled "class", and `data_x` "data-x". An attribute of None is left out."""
    spelled = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_attribute(value)}"'
        for name, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{tag}{spelled}>{join(content)}</{tag}>")


def _attribute(value: str | float) -> str:
    return html.escape(value) if isinstance(value, str) else str(round(value, 2))


def name(text: str, width: int = _LONGEST_TEXT) -> Markup:
    """Isolated, so that a name in a right-to-left script does not reorder its neighbours."""
    return element("bdi", abridge(text, width))


def table(headers: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    """A header that starts with ">" is that of a column of numbers."""

    def row(tag: str, cells: Sequence[Content]) -> Markup:
        return element(
            "tr",
            (
                element(tag, cell, class_="number" if header.startswith(">") else None)
                for header, cell in zip(headers, cells, strict=True)
            ),
        )

    head = element("thead", row("th", [header.lstrip(">") for header in headers]))
    return element("table", head, element("tbody", (row("td", cells) for cells in rows)))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
