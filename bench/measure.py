"""Measures one model: its time against the peers', its compile time, accuracy and memory."""

import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import tflite

import plait
from accuracy import Accuracy, accuracy
from models import MINILM_VOCABULARY
from peer_files import PeerError
from peers import Peer
from plait._cli.job import random_inputs
from plait._comparison import Arrays
from timing import Comparison, compare, take_turns


@dataclass
class Measurement:
    model: str
    threads: int
    seconds: float
    against: dict[Peer, Comparison]
    failures: dict[Peer, str]
    compile_seconds: float
    accuracy: Accuracy
    # The arena and the packed weights, over the model's weights and its peak of live bytes.
    memory: float

    def against_fastest(self) -> Comparison | None:
        return min(self.against.values(), key=Comparison.ratio, default=None)


def _inputs(module: plait.Module) -> Arrays:
    """Bytes take their whole range, and a text has many words and no padding."""
    inputs, random = dict(random_inputs(module)), np.random.default_rng(0)
    for port in module.inputs:
        name, shape, dtype = port.name, port.shape, port.dtype
        if dtype.itemsize == 1:
            inputs[name] = random.integers(256, size=shape).astype(dtype)
        elif name == "input_ids":
            inputs[name] = random.integers(MINILM_VOCABULARY, size=shape, dtype=dtype)
        elif name == "attention_mask":
            inputs[name] = np.ones(shape, dtype)
    return inputs


def _cold_compile_seconds(path: Path, threads: int, cpu: str) -> float:
    """The life of a new process that imports Plait, reads the model and compiles it."""
    program = f"import plait; plait.compile({str(path)!r}, threads={threads}, cpu={cpu!r})"
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], check=True)
    return time.perf_counter() - start


def _stored_weight_bytes(path: Path) -> int:
    if path.suffix == ".tflite":
        model = tflite.Model.GetRootAs(path.read_bytes())
        return sum(model.Buffers(i).DataLength() for i in range(model.BuffersLength()))
    graph = onnx.load(path).graph
    literals = [each.t for node in graph.node for each in node.attribute if each.HasField("t")]
    return sum(onnx.numpy_helper.to_array(each).nbytes for each in (*graph.initializer, *literals))


def measure(path: Path, peers: Sequence[Peer], threads: int, cpu: str, rounds: int) -> Measurement:
    module = plait.compile(path, threads=threads, cpu=cpu)
    compile_seconds = _cold_compile_seconds(path, threads, cpu)
    inputs = _inputs(module)
    error = accuracy(path, inputs, module.run(inputs))
    held = module.report["arena_bytes"] + module.report["weight_bytes"]
    memory = held / (_stored_weight_bytes(path) + module._compiled.peak_live_bytes())

    runs, failures = {}, {}
    for peer in (peer for peer in peers if peer.suffix == path.suffix):
        try:
            runs[peer] = peer.load(path, inputs, threads)
        except PeerError as failure:
            failures[peer] = str(failure)
    ours, *theirs = take_turns(path.stem, [partial(module.run, inputs), *runs.values()], rounds)
    against = {peer: compare(ours, times) for peer, times in zip(runs, theirs, strict=True)}
    return Measurement(
        path.stem, threads, median(ours), against, failures, compile_seconds, error, memory
    )
