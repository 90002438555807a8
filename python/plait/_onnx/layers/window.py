"""The attributes that say how a window slides over the axes after the batch and the channels."""

from collections.abc import Sequence
from typing import NamedTuple

from plait._dim import Length, is_fixed, longer
from plait._errors import InvalidValueError
from plait._onnx.node import Node
from plait._ops import library
from plait._tensor import Tensor, as_tensors


class Slide(NamedTuple):
    """How a window slides along one spatial axis, and the padding at each end."""

    stride: int
    dilation: int
    before: Length
    after: Length


def bound(slides: Sequence[Slide]) -> list[library.Slide]:
    return [
        library.Slide(step, gap, library.Padding(int(before), int(after)))
        for step, gap, before, after in slides
    ]


def has_free_padding(slides: Sequence[Slide]) -> bool:
    """As SAME has, with a stride, on a free axis."""
    return not all(is_fixed(slide.before, slide.after) for slide in slides)


def padded(x: Tensor, slides: Sequence[Slide], fill: float) -> tuple[Tensor, list[Slide]]:
    """`x` with its padding in it, since the library's windows take only fixed widths."""
    before = [0, 0, *(slide.before for slide in slides)]
    after = [0, 0, *(slide.after for slide in slides)]
    whole = library.pad_by(x, before, after, as_tensors("pad", x, fill)[1])
    return whole, [slide._replace(before=0, after=0) for slide in slides]


def positive_ints(node: Node, name: str, count: int, fill: int | None = None) -> list[int]:
    values = node.ints(name, count, fill)
    if min(values) < 1:
        raise InvalidValueError(f"{name!r} is {values}; expected positive values")
    return values


def auto_pad(node: Node) -> str:
    mode: str = node.choice("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    return mode


def given_slides(node: Node, rank: int) -> list[Slide]:
    """With only the padding that `pads` gives."""
    pads = node.ints("pads", 2 * rank, 0)
    if min(pads) < 0:
        raise InvalidValueError(f"'pads' is {pads}; expected no negative value")
    if auto_pad(node) != "NOTSET" and any(pads):
        raise InvalidValueError(
            f"received auto_pad={auto_pad(node)!r} and pads={pads}; expected only one"
        )
    strides, dilations = (positive_ints(node, name, rank, 1) for name in ("strides", "dilations"))
    return list(map(Slide, strides, dilations, pads[:rank], pads[rank:]))


def span(kernel: int, slide: Slide) -> int:
    return (kernel - 1) * slide.dilation + 1


def with_padding(node: Node, slide: Slide, total: Length) -> Slide:
    """Shares `total` between the two ends. A negative one all goes to the far end."""
    before = longer(total // 2 if auto_pad(node) == "SAME_UPPER" else total - total // 2, 0)
    return slide._replace(before=before, after=total - before)


def slides_over(node: Node, extents: Sequence[int], kernel: Sequence[int]) -> list[Slide]:
    slides = given_slides(node, len(extents))
    if not auto_pad(node).startswith("SAME"):
        return slides
    return [
        with_padding(node, slide, longer(span(taps, slide) - 1 - (extent - 1) % slide.stride, 0))
        for slide, extent, taps in zip(slides, extents, kernel, strict=True)
    ]
