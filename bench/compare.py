"""Times Plait against ONNX Runtime, hand-written loops and itself: see docs/benchmarks.md."""

import argparse
import platform
import re
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import onnx
import onnxruntime

import plait
import views
from fusion import fusion
from markdown import print_markdown
from models import EXPORTED, PUBLISHED, model_path
from passes import passes
from plait._cli.arguments import positive
from plait._cli.job import random_inputs
from plait._cli.terminal import format_seconds
from plait._cli.timing import time_block
from plait._onnx.reference import reference_values, relative_error
from timing import alternate
from twins import twins

MODELS = [*EXPORTED, *PUBLISHED]
NAMES = [*MODELS, "te", "views", "fusion", "passes"]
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
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="fusion and passes take Google Benchmark's flags, as --benchmark_filter=REGEX.",
    )
    parser.add_argument(
        "names",
        metavar="NAME",
        nargs="*",
        default=DEFAULT_NAMES,
        help=f"{', '.join(NAMES)} (default: {', '.join(DEFAULT_NAMES)})",
    )
    parser.add_argument("--threads", type=positive, default=2, help="for each side (default: 2)")
    parser.add_argument("--rounds", type=positive, default=20, help="turns for each (default: 20)")
    parser.add_argument("--plot", metavar="FILE.svg", type=Path, help="plot fusion's times")
    flags = [word for word in sys.argv[1:] if word.startswith("--benchmark_")]
    arguments = parser.parse_intermixed_args([word for word in sys.argv[1:] if word not in flags])
    arguments.flags = flags
    if unknown := [name for name in arguments.names if name not in NAMES]:
        parser.error(f"received {', '.join(unknown)}; expected some of {', '.join(NAMES)}")
    if arguments.rounds < 2:
        parser.error("quartiles need at least 2 rounds")
    if flags and not {"fusion", "passes"}.intersection(arguments.names):
        parser.error(f"received {flags[0]}, which only fusion and passes take")
    if plot := arguments.plot:
        if "fusion" not in arguments.names:
            parser.error("received --plot, which only fusion takes")
        if plot.suffix not in (".svg", ".png") or not plot.parent.is_dir():
            parser.error(f"received {plot}; expected an .svg or .png file in a folder that exists")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    names, threads, rounds = arguments.names, arguments.threads, arguments.rounds
    if arguments.plot and not find_spec("matplotlib"):
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "matplotlib"], check=True)
    against_peer = [model_path(name) for name in names if name in MODELS]
    against_itself = [model_path(name) for name in views.MODELS if "views" in names]

    print(f"{cpu_name()}\n")
    if rows := [compare_model(path, threads, rounds) for path in against_peer if path.exists()]:
        print(f"Against ONNX Runtime {onnxruntime.__version__}, threads: {threads}\n")
        print_markdown(["model", ">Plait", ">ORT", ">ORT alone", SPEED, ">compile", ">error"], rows)
    if "te" in names:
        print(f"Tensor expressions against operators, threads: {threads}\n")
        rows = [compare_twins(*twin, threads, rounds) for twin in twins()]
        print_markdown(["computation", ">te.compute", ">ops", SPEED, ">difference"], rows)
    if "views" in names:
        print(f"Against the view passes off, threads: {threads}\n")
        found = filter(Path.exists, against_itself)
        print_markdown(views.HEADERS, [views.compare_views(p, threads, rounds) for p in found])
    if "fusion" in names:
        fusion(arguments.flags, arguments.plot)
    if "passes" in names:
        passes(arguments.flags)
    paths = dict.fromkeys(against_peer + against_itself)
    if missing := [str(path) for path in paths if not path.exists()]:
        sys.exit(f"Not found: {', '.join(missing)}. Set PLAIT_MODELS to their folder.")


if __name__ == "__main__":
    try:
        main()
    except plait.Error as error:
        sys.exit(f"error: {error}")
