"""Steps of a network of dilated convolutions and residuals, against tract's pulsed model."""

import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import plait
from markdown import print_markdown
from plait._comparison import TOLERANCE, relative_error
from plait._formats import format_seconds
from timing import alternate

# Channels, and the frames in a step.
CASES = [(32, 1), (32, 8), (128, 1), (128, 8), (128, 32)]
DILATIONS = [1, 2, 4, 8, 16, 32]
WINDOW = 256


def _network(channels: int) -> onnx.ModelProto:
    """Each block is a causal convolution of three taps, a ReLU, a 1x1 one and a residual."""
    random, nodes, weights, x = np.random.default_rng(0), [], [], "x"
    for block, dilation in enumerate(DILATIONS):
        wide, narrow, y = f"wide{block}", f"narrow{block}", f"y{block}"
        for name, taps in ((wide, 3), (narrow, 1)):
            values = random.standard_normal((channels, channels, taps)) / np.sqrt(channels * taps)
            weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        pads = [2 * dilation, 0]
        nodes += [
            helper.make_node("Conv", [x, wide], [f"{y}a"], dilations=[dilation], pads=pads),
            helper.make_node("Relu", [f"{y}a"], [f"{y}b"]),
            helper.make_node("Conv", [f"{y}b", narrow], [f"{y}c"]),
            helper.make_node("Add", [x, f"{y}c"], [y]),
        ]
        x = y
    source, result = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, channels, "S"))]
        for name in ("x", x)
    )
    graph = helper.make_graph(nodes, "network", source, result, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _compare(path: Path, channels: int, step: int, cpu: str, rounds: int) -> list[str]:
    # Only this benchmark needs it.
    import tract

    onnx.save(_network(channels), path)
    graph = plait.incremental(plait.load(path, {"x": (1, channels, WINDOW)}), 2, step)
    ours = plait.compile(graph, threads=1, cpu=cpu).stream()
    pulsed = tract.onnx().load(path).into_model()
    pulsed.transform(tract.Pulse(step, symbol="S"))
    peer = pulsed.into_runnable().spawn_state()
    frames = np.random.default_rng(1).standard_normal((WINDOW, 1, channels, step), np.float32)
    errors = [relative_error(ours(x), peer.run([x])[0].to_numpy()) for x in frames]
    if max(errors[WINDOW // step :] or errors[-1:]) > TOLERANCE:
        sys.exit(f"With {channels} channels and a step of {step}, the frames differ from tract's")
    # tract is spared its conversions from and to NumPy.
    theirs = partial(peer.run, [tract.Tensor.from_numpy(frames[0])])
    result = alternate(f"{channels} channels", partial(ours, frames[0]), theirs, rounds)
    times = map(format_seconds, (result.seconds, result.peer_seconds))
    return [str(channels), str(step), *times, result.speed()]


def incremental(cpu: str, rounds: int) -> None:
    with TemporaryDirectory() as folder:
        table = [_compare(Path(folder) / "network.onnx", *case, cpu, rounds) for case in CASES]
    print(f"One step of {len(DILATIONS)} residual blocks, against tract {version('tract')}\n")
    print_markdown([">channels", ">step", ">Plait", ">tract", ">speed (quartiles)"], table)
