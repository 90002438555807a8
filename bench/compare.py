"""Times Plait against ONNX Runtime, and hand-written tensor expressions against operators."""

import argparse
import platform
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import onnx
import onnxruntime

import plait
from models import EXPORTED, PUBLISHED, model_path
from plait._cli.arguments import positive
from plait._cli.bench import time_block
from plait._cli.job import random_inputs
from plait._cli.terminal import format_seconds, print_table
from plait._onnx.reference import reference_values, relative_error
from timing import alternate
from twins import twins

NAMES = [*EXPORTED, *PUBLISHED, "te"]
DEFAULT_NAMES = ["resnet50", "mobilenet_v2", *PUBLISHED]
SPEED = ">speed (quartiles)"


def cpu_name() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    if "model name" not in fields:
        return platform.machine()
    # A virtual machine often gives only the brand; the numbers tell the generation.
    return (
        f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"
    )


def cold_compile_seconds(path: Path, threads: int) -> float:
    """The life of a new process that imports Plait, reads the model and compiles it."""
    program = "import plait, sys; plait.compile(sys.argv[1], threads=int(sys.argv[2]))"
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program, path, str(threads)], check=True)
    return time.perf_counter() - start


def compare_model(path: Path, threads: int, rounds: int) -> list[str]:
    module = plait.compile(path, threads=threads)
    compile_seconds = cold_compile_seconds(path, threads)
    inputs = random_inputs(module)
    outputs = module.run(inputs)
    expected = reference_values(onnx.load(path), inputs, list(outputs))
    error = max(relative_error(outputs[name], expected[name]) for name in outputs)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    peer = partial(session.run, None, inputs)
    # If taking turns slowed the peer down, its time alone would show it.
    alone = median(time_block(peer, seconds=1))
    result = alternate(path.stem, partial(module.run, inputs), peer, rounds)
    times = map(format_seconds, (result.seconds, result.peer_seconds, alone))
    return [path.stem, *times, result.speed(), format_seconds(compile_seconds), f"{error:.1e}"]


def compare_twins(
    label: str, by_hand: plait.Graph, with_ops: plait.Graph, threads: int, rounds: int
) -> list[str]:
    ours, twin = plait.compile(by_hand, threads=threads), plait.compile(with_ops, threads=threads)
    (x,) = random_inputs(ours).values()
    result = alternate(label, partial(ours, x), partial(twin, x), rounds)
    times = map(format_seconds, (result.seconds, result.peer_seconds))
    return [label, *times, result.speed(), f"{relative_error(ours(x), twin(x)):.1e}"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "names",
        metavar="NAME",
        nargs="*",
        default=DEFAULT_NAMES,
        help=f"{', '.join(NAMES)} (default: {', '.join(DEFAULT_NAMES)})",
    )
    parser.add_argument("--threads", type=positive, default=2, help="for each side (default: 2)")
    parser.add_argument("--rounds", type=positive, default=20, help="turns for each (default: 20)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in NAMES]:
        parser.error(f"received {', '.join(unknown)}; expected some of {', '.join(NAMES)}")
    if arguments.rounds < 2:
        parser.error("quartiles need at least 2 rounds")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    threads, rounds = arguments.threads, arguments.rounds
    paths = [model_path(name) for name in arguments.names if name != "te"]
    print(f"{cpu_name()}, threads: {threads}, ONNX Runtime {onnxruntime.__version__}\n")
    if rows := [compare_model(path, threads, rounds) for path in paths if path.exists()]:
        print_table(["model", ">Plait", ">ORT", ">ORT alone", SPEED, ">compile", ">error"], rows)
    if "te" in arguments.names:
        rows = [compare_twins(*twin, threads, rounds) for twin in twins()]
        print_table(["computation", ">te.compute", ">ops", SPEED, ">difference"], rows)
    if missing := [str(path) for path in paths if not path.exists()]:
        sys.exit(f"Not found: {', '.join(missing)}. Set PLAIT_MODELS to their folder.")


if __name__ == "__main__":
    try:
        main()
    except plait.Error as error:
        sys.exit(f"error: {error}")
