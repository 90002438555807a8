"""The options that put `plait.preprocess` before a model."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from plait._cli.values import TIMES, items
from plait._errors import InvalidValueError
from plait._graph import Graph
from plait._preprocess import FORMATS, preprocess


def _frame(text: str) -> dict[str, Any]:
    match = re.fullmatch(rf"([0-9]+){TIMES}([0-9]+)(?::(\w+))?", text.strip().lower())
    if not match or (match[3] or "rgb") not in FORMATS:
        raise ArgumentTypeError(
            f"received {text!r}, expected WIDTHxHEIGHT, and then perhaps a colon and one of "
            f"{', '.join(FORMATS)}"
        )
    return {"width": int(match[1]), "height": int(match[2]), "format": match[3] or "rgb"}


def _crop(text: str) -> str | list[int]:
    if text == "boxes":
        return text
    edges = items(text)
    if len(edges) != 4 or not all(map(str.isdecimal, edges)):
        raise ArgumentTypeError(f"received {text!r}, expected LEFT,TOP,RIGHT,BOTTOM or boxes")
    return [int(edge) for edge in edges]


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in items(text)]
    except ValueError:
        raise ArgumentTypeError(
            f"received {text!r}, expected one number, or three between commas"
        ) from None


def add_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("preprocessing")
    group.add_argument(
        "--frame",
        metavar="640x360[:FORMAT]",
        type=_frame,
        help="take uint8 frames in the place of the image input, as rgb (default), "
        + ", ".join(list(FORMATS)[1:]),
    )
    group.add_argument("--row-stride", metavar="BYTES", type=int, help="if rows are padded")
    group.add_argument(
        "--crop",
        metavar="LEFT,TOP,RIGHT,BOTTOM",
        type=_crop,
        help="or `boxes`, for a second input with those of each frame",
    )
    group.add_argument(
        "--letterbox",
        metavar="FILL",
        type=float,
        help="keep the aspect ratio, between margins of this value",
    )
    group.add_argument(
        "--channels",
        type=str.lower,
        choices=("rgb", "bgr"),
        help="the order that the model expects (default: rgb)",
    )
    group.add_argument("--mean", metavar="M[,M,M]", type=_numbers, help="of pixels from 0 to 255")
    group.add_argument("--std", metavar="S[,S,S]", type=_numbers, help="likewise")


def apply(arguments: Namespace, graph: Graph) -> Graph:
    names = ("row_stride", "crop", "letterbox", "channels", "mean", "std")
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if arguments.frame is None:
        if given:
            option = "--" + next(iter(given)).replace("_", "-")
            raise InvalidValueError(f"received {option} without --frame, expected both")
        return graph
    if "letterbox" in given:
        given |= {"letterbox": True, "fill": given["letterbox"]}
    return preprocess(graph, **arguments.frame, **given)
