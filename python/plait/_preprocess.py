"""From a camera's frames to a model's image input, in one pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from plait import _arguments as check
from plait import _core
from plait._errors import InvalidValueError
from plait._graph import Graph, Variable, with_state
from plait._load import Source
from plait._options import as_graph
from plait._tensor import Tensor

_OP = "preprocess"
FORMATS = dict(_core.PixelFormat.__members__) | {"gray": _core.PixelFormat.grey}


def preprocess(
    model: Graph | Source,
    *,
    width: int,
    height: int,
    format: str = "rgb",
    row_stride: int | None = None,
    crop: Sequence[int] | Literal["boxes"] | None = None,
    letterbox: bool = False,
    fill: float = 0,
    channels: str = "rgb",
    mean: float | Sequence[float] = 0,
    std: float | Sequence[float] = 1,
    input: str | None = None,
) -> Graph:
    """`model`, with an input "frames" of uint8 in the place of its image input.

    Each frame is cropped, resized bilinearly, normalized, and quantized if the image is. The
    image's batch, size, layout (NCHW or NHWC), dtype and quantization come from the model.

    Args:
        model: A `Graph`, or anything that `plait.load` takes.
        width: Of a frame, in pixels.
        height: Likewise.
        format: "rgb" or "bgr", in frames of (N, height, width, 3). "rgb565", "rgb565be" or "yuyv",
            in (N, height, width, 2). "grey", in (N, height, width). "nv12", in
            (N, height * 3 / 2, width). YUYV and NV12 are BT.601, in limited range.
        row_stride: The bytes from one row to the next. Frames are then (N, rows, row_stride).
        crop: (left, top, right, bottom) in pixels, without the right and bottom edges. With
            "boxes", those of each frame come from a second input, "boxes", of (N, 4) float32.
        letterbox: Whether to keep the aspect ratio, and centre the result between margins.
        fill: The margins' value, from 0 to 255. It is normalized like any pixel.
        channels: The order that the model expects, and that of `mean` and `std`: "rgb" or "bgr".
        mean: One number or three. The model gets (pixel - mean) / std, for pixels from 0 to 255.
        std: Likewise.
        input: The image input's name, if the model has several.
    """
    graph = as_graph(_OP, model, None, {})
    has_boxes = isinstance(crop, str) and check.choice(_OP, "crop", crop, {"boxes": True})
    options = _core.FrameOptions(
        check.integer(_OP, "height", height),
        check.integer(_OP, "width", width),
        check.choice(_OP, "format", format, FORMATS),
        None if row_stride is None else check.integer(_OP, "row_stride", row_stride),
        None if crop is None or has_boxes else _rectangle(crop),
        has_boxes,
        check.flag(_OP, "letterbox", letterbox),
        check.real(_OP, "fill", fill),
        check.choice(_OP, "channels", channels, {"rgb": False, "bgr": True}),
        _for_each_channel("mean", mean),
        _for_each_channel("std", std),
    )
    inputs, outputs = _core.preprocess(graph._node, _image_input(graph, input)._node, options)
    sources, results = list(map(Tensor, inputs)), list(map(Tensor, outputs))
    # The variables come last in both.
    state = [
        Variable(variable.current, following, variable.initial)
        for variable, following in zip(graph._state, results[len(graph.outputs) :], strict=True)
    ]
    named = dict(zip(graph.outputs, results, strict=False))
    return with_state(Graph(sources[: len(sources) - len(state)], named), state, graph._bounds)


def _rectangle(crop: object) -> _core.Rectangle:
    edges = check.integers(_OP, "crop", check.sequence(_OP, "crop", crop))
    if len(edges) == 4:
        left, top, right, bottom = edges
        if 0 <= left < right and 0 <= top < bottom:
            return _core.Rectangle(top, left, bottom - top, right - left)
    raise InvalidValueError(
        f"{_OP}: received {tuple(edges)} for crop, expected (left, top, right, bottom) "
        "with 0 <= left < right and 0 <= top < bottom"
    )


def _for_each_channel(what: str, value: object) -> list[float]:
    values = [check.real(_OP, what, item) for item in check.one_or_many(value)]
    if len(values) not in (1, 3):
        raise InvalidValueError(
            f"{_OP}: received {len(values)} numbers for {what}, expected one or three"
        )
    return values if len(values) == 3 else values * 3


def _image_input(graph: Graph, name: str | None) -> Tensor:
    if name is not None:
        return check.choice(_OP, "input", name, {tensor.name: tensor for tensor in graph.inputs})
    if len(graph.inputs) == 1:
        return graph.inputs[0]
    images = [x for x in graph.inputs if len(x.shape) == 4 and 3 in (x.shape[1], x.shape[3])]
    if len(images) != 1:
        names = [tensor.name for tensor in graph.inputs]
        raise InvalidValueError(
            f"{_OP}: received a model with {len(images)} images among its inputs {names}, "
            "expected one, or the name of one as `input`"
        )
    return images[0]
