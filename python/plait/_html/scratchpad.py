"""An accelerator's own memory as a picture of address against time."""

from plait._formats import format_bytes
from plait._html.drawing import CHAR_WIDTH
from plait._html.explanation import Explanation, ScratchpadUse
from plait._markup import Markup, abridge, element, lines

_LEFT, _TOP, _BOTTOM = 76, 12, 26
_WIDTH, _HEIGHT = 1240, 300
_LABEL_HEIGHT, _SHORTEST_LABEL = 14, 8


def draw_scratchpad(memory: str, explanation: Explanation) -> Markup:
    """All the memories share one axis of time."""
    uses, hues = explanation.scratchpad, explanation.scratchpad_hues
    column = _WIDTH / (max(use.last for use in uses) + 1)
    own = [use for use in uses if use.memory == memory]
    size = explanation.capacities[memory]

    def y(address: int) -> float:
        return _TOP + _HEIGHT * (1 - address / size)

    def draw(use: ScratchpadUse) -> Markup:
        left, right = (_LEFT + time * column for time in (use.first, use.last + 1))
        top, bottom = y(use.offset + use.bytes), y(use.offset)
        corners = ((left, top), (right, top), (right, bottom), (left, bottom))
        room = int((right - left - 4) / CHAR_WIDTH)
        label = None
        if bottom - top >= _LABEL_HEIGHT and room >= _SHORTEST_LABEL:
            middle = {"x": (left + right) / 2, "y": (top + bottom) / 2 + 4}
            label = element("text", abridge(use.tensor, room), **middle)
        return element(
            "g",
            element("title", lines([use.tensor, f"{use.bytes:,} bytes at {use.offset:,}"], 200)),
            element("polygon", points=" ".join(f"{x:.2f},{y:.2f}" for x, y in corners)),
            label,
            class_=f"buffer {hues[use.tensor]}",
        )

    addresses = (
        element("text", format_bytes(at), x=_LEFT - 8, y=y(at) + 4, class_="address")
        for at in (0, size // 2, size)
    )
    time = element("text", "call, in the order of a run", x=_LEFT + _WIDTH / 2, y=y(0) + 18)
    return element(
        "svg",
        element("rect", x=_LEFT, y=_TOP, width=_WIDTH, height=_HEIGHT, class_="frame"),
        element("g", addresses, time, class_="axes"),
        map(draw, own),
        viewBox=f"0 0 {_LEFT + _WIDTH + _TOP} {_TOP + _HEIGHT + _BOTTOM}",
        style=f"min-width: {_WIDTH * 0.65:.0f}px",
        aria_label=f"What {memory} holds, by address and time",
    )
