"""TopK against ONNX Runtime's, on one thread."""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx.parser

import plait
from markdown import print_markdown
from peers import onnx_runtime
from plait._formats import format_seconds
from timing import alternate

# Rows, their length, and how many of each to take.
CASES = [
    (1, 49_152, 50),
    (1, 672_000, 300),
    (1, 160_000, 1000),
    (1, 20_000, 20_000),
    (1024, 1000, 5),
    (2000, 512, 512),
]


def _compare(path: Path, shape: tuple[int, int], k: int, cpu: str, rounds: int) -> list[str]:
    rows, length = shape
    text = f"""
        <ir_version: 10, opset_import: ["": 18]>
        top (float[{rows}, {length}] x) => (float[{rows}, {k}] values, int64[{rows}, {k}] positions)
        <int64[1] k = {{{k}}}> {{ values, positions = TopK (x, k) }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    ours = partial(plait.compile(path, threads=1, cpu=cpu), x)
    peer = onnx_runtime(path, {"x": x}, 1)
    if not all(map(np.array_equal, ours(), peer())):
        sys.exit(f"The top {k} of {shape} differ from ONNX Runtime's")
    result = alternate(f"{k} of {length}", ours, peer, rounds)
    times = map(format_seconds, (result.seconds, result.peer_seconds))
    return [f"{rows:,}", f"{k:,} of {length:,}", *times, result.speed()]


def sorting(cpu: str, rounds: int) -> None:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "top_k.onnx"
        table = [_compare(path, (rows, length), k, cpu, rounds) for rows, length, k in CASES]
    print("TopK of float32, threads: 1\n")
    print_markdown([">rows", ">taken", ">Plait", ">ONNX Runtime", ">speed (quartiles)"], table)
