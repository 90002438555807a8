"""A graph of labelled boxes, as SVG."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from plait._html.layout import Box, Point, lay_out
from plait._markup import Markup, abridge, columns, element, lines

CHAR_WIDTH = 6.7  # Of the monospaced font, at the size that page.css gives a drawing.
LINE_COLUMNS = 26
_LINE_HEIGHT = 14
_PADDING = 8
_ARROW = 5
# A wide drawing shrinks to fit its pane, but no further than this, and then scrolls.
_LEAST_SCALE = 0.75


class Node(NamedTuple):
    kind: str  # Classes of page.css.
    heading: str
    details: list[str]
    tooltip: list[str]
    sources: list[int]
    badge: str = ""
    kernels: Sequence[int] = ()  # Choosing one of these highlights it.


def chosen_by(kernels: Iterable[int]) -> str | None:
    """The value of `data-kernels`, by which page.js finds what to highlight."""
    return " ".join(map(str, dict.fromkeys(kernels))) or None


def draw(nodes: Sequence[Node], label: str) -> Markup:
    layout = lay_out([_size(node) for node in nodes], [node.sources for node in nodes])
    edges = [
        element(
            "path",
            d=_path(points),
            data_kernels=chosen_by([*nodes[source].kernels[:1], *nodes[reader].kernels[:1]]),
        )
        for (source, reader), points in layout.routes.items()
    ]
    arrows = "".join(
        f"M{x:.1f} {y:.1f}l-3.5 -{_ARROW + 1}h7z" for *_, (x, y) in layout.routes.values()
    )
    return element(
        "svg",
        element("g", edges, class_="edges"),
        element("path", d=arrows, class_="arrows"),
        map(_draw_node, nodes, layout.boxes),
        viewBox=f"0 0 {layout.width:.1f} {layout.height:.1f}",
        width=layout.width,
        style=f"min-width: {layout.width * _LEAST_SCALE:.0f}px",
        aria_label=label,
    )


def _texts(node: Node) -> list[str]:
    return [abridge(text, LINE_COLUMNS) for text in (node.heading, *node.details)]


def _size(node: Node) -> tuple[float, float]:
    heading, *details = map(columns, _texts(node))
    widest = max([heading + (len(node.badge) + 1 if node.badge else 0), *details])
    return round(widest * CHAR_WIDTH) + 2 * _PADDING, (1 + len(details)) * _LINE_HEIGHT + _PADDING


def _path(points: list[Point]) -> str:
    points = [*points[:-1], (points[-1][0], points[-1][1] - _ARROW)]
    path = f"M{points[0][0]:.1f} {points[0][1]:.1f}"
    for (x0, y0), (x, y) in pairwise(points):
        middle = (y0 + y) / 2
        curve = f"C{x0:.1f} {middle:.1f} {x:.1f} {middle:.1f} {x:.1f} "
        path += f"{'V' if x == x0 else curve}{y:.1f}"
    return path


def _draw_node(node: Node, box: Box) -> Markup:
    baseline = box.top + _LINE_HEIGHT
    texts = [
        element(
            "text",
            text,
            x=box.left + _PADDING,
            y=baseline + row * _LINE_HEIGHT + 1,
            class_="detail" if row else "heading",
        )
        for row, text in enumerate(_texts(node))
    ]
    if node.badge:
        right = box.left + box.width - _PADDING
        texts.append(element("text", node.badge, x=right, y=baseline + 1, class_="badge"))
    return element(
        "a" if node.kernels else "g",
        element("title", lines(node.tooltip, 200)),
        element("rect", x=box.left, y=box.top, width=box.width, height=box.height),
        texts,
        class_=f"node {node.kind}",
        href=f"#k{node.kernels[0]}" if node.kernels else None,
        data_kernels=chosen_by(node.kernels),
    )
