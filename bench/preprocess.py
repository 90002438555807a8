"""Frames to a normalized float image on one thread, against OpenCV and NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import plait
from markdown import print_markdown
from plait import te
from plait._formats import format_seconds
from timing import alternate

COUNT, SIDE = 4, 224
FRAME_SIZES = [(640, 360), (1920, 1080), (160, 120)]
MEAN = np.array([123.675, 116.28, 103.53], np.float32).reshape(3, 1, 1)
STD = np.array([58.395, 57.12, 57.375], np.float32).reshape(3, 1, 1)
# OpenCV rounds a resized uint8 pixel, after weighting it in fixed point.
_ALLOWED_ERROR = 1 / STD.min()

Images = NDArray[Any]


def _as_onnx(width: int, height: int) -> onnx.ModelProto:
    shape = [COUNT, 3, SIDE, SIDE]
    nodes = [
        helper.make_node("Cast", ["frames"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Resize", ["planes", "", "", "shape"], ["resized"], mode="linear"),
        helper.make_node("Sub", ["resized", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "std"], ["image"]),
    ]
    constants: dict[str, Images] = {"shape": np.array(shape, np.int64), "mean": MEAN, "std": STD}
    graph = helper.make_graph(
        nodes,
        "preprocess",
        [
            helper.make_tensor_value_info(
                "frames", onnx.TensorProto.UINT8, [COUNT, height, width, 3]
            )
        ],
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, shape)],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)])


def _as_preprocess(width: int, height: int) -> plait.Graph:
    image = te.placeholder((COUNT, 3, SIDE, SIDE), "float32", "image")
    mean, std = (values.ravel().tolist() for values in (MEAN, STD))
    return plait.preprocess(
        plait.Graph([image], [image]), width=width, height=height, mean=mean, std=std
    )


def _peers() -> dict[str, Callable[[Images], Images]]:
    """Each works in place wherever it can."""
    import cv2

    cv2.setNumThreads(1)

    def normalize(image: Images) -> Images:
        image -= MEAN
        image /= STD
        return image

    def cast_first(frames: Images) -> Images:
        planes = frames.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        image = np.empty((COUNT, 3, SIDE, SIDE), np.float32)
        for plane in np.ndindex(COUNT, 3):
            cv2.resize(planes[plane], (SIDE, SIDE), dst=image[plane])
        return normalize(image)

    def resize_first(frames: Images) -> Images:
        image = np.empty((COUNT, 3, SIDE, SIDE), np.float32)
        for frame, planes in zip(frames, image, strict=True):
            for plane, pixels in zip(
                planes, cv2.split(cv2.resize(frame, (SIDE, SIDE))), strict=True
            ):
                plane[...] = pixels
            normalize(planes)
        return image

    return {"cast first": cast_first, "resize first": resize_first}


def _rows(width: int, height: int, cpu: str, rounds: int) -> list[list[str]]:
    frames = np.random.default_rng(0).integers(256, size=(COUNT, height, width, 3), dtype=np.uint8)
    models: dict[str, onnx.ModelProto | plait.Graph] = {
        "ONNX operators": _as_onnx(width, height),
        "`preprocess`": _as_preprocess(width, height),
    }
    rows = []
    for label, model in models.items():
        module = plait.compile(model, cpu=cpu, threads=1)
        results = []
        for name, peer in _peers().items():
            if np.abs(module(frames) - peer(frames)).max() > _ALLOWED_ERROR:
                raise RuntimeError(f"{label} and {name} gave different results")
            results.append(alternate(name, partial(module, frames), partial(peer, frames), rounds))
        row = [f"{width}x{height}", label, format_seconds(results[-1].seconds)]
        for result in results:
            row += [format_seconds(result.peer_seconds), result.speed()]
        rows.append(row)
    return rows


def preprocess(cpu: str, rounds: int) -> None:
    print(f"{COUNT} uint8 frames to {COUNT}x3x{SIDE}x{SIDE} float32, one thread, cpu: {cpu}\n")
    peers = [header for name in _peers() for header in (f">{name}", ">speed (quartiles)")]
    print_markdown(
        ["frame", "written as", ">Plait", *peers],
        [row for size in FRAME_SIZES for row in _rows(*size, cpu, rounds)],
    )
