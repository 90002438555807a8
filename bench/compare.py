"""Times Plait against other runtimes, hand-written loops and itself: see docs/benchmarks.md."""

import argparse
import sys
from functools import partial
from pathlib import Path

import plait
import views
from chains import chains
from decode import DECODE, decode
from fusion import fusion
from incremental import incremental
from limits import limits
from loading import loading
from machine import cpu_name
from markdown import print_markdown
from measure import measure
from models import (
    DEFAULT_MODELS,
    MODELS,
    STREAMING,
    TFLITE,
    DownloadError,
    batched_path,
    model_path,
)
from passes import passes
from peers import PEERS, Peer
from plait._cli.job import random_inputs
from plait._cli.values import positive
from plait._comparison import relative_error
from plait._formats import format_seconds
from preprocess import preprocess
from quantized import QUANTIZED, quantized
from scaling import scaling
from schedule import schedule
from sizes import SIZES, sizes
from sorting import sorting
from standings import plot_standings, print_standings
from timing import alternate
from twins import twins

NAMES = [
    *MODELS,
    "te",
    "views",
    "limits",
    "sorting",
    "incremental",
    "schedule",
    "preprocess",
    "fusion",
    "chains",
    "passes",
    "scaling",
    "loading",
    "sizes",
    "decode",
    "quantized",
]
# The models that --only picks among.
PARTS = {"sizes": list(SIZES), "decode": list(DECODE), "quantized": list(QUANTIZED)}
SPEED = ">speed (quartiles)"


def compare_twins(
    label: str, by_hand: plait.Graph, with_ops: plait.Graph, threads: int, rounds: int
) -> list[str]:
    ours, twin = plait.compile(by_hand, threads=threads), plait.compile(with_ops, threads=threads)
    (x,) = random_inputs(ours).values()
    result = alternate(label, partial(ours, x), partial(twin, x), rounds)
    times = map(format_seconds, (result.seconds, result.peer_seconds))
    return [label, *times, result.speed(), f"{relative_error(ours(x), twin(x)):.1e}"]


def thread_counts(text: str) -> list[int]:
    return sorted({positive(word) for word in text.split(",")})


def peer_list(text: str) -> list[Peer]:
    names = [] if text == "none" else text.split(",")
    if not PEERS.keys() >= set(names):
        raise argparse.ArgumentTypeError(f"received {text}; expected none, or {','.join(PEERS)}")
    return [peer for name, peer in PEERS.items() if name in names]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="fusion and passes take Google Benchmark's flags, as --benchmark_filter=REGEX. "
        "layers and cortex-m go alone, and each has its own --help.",
    )
    parser.add_argument(
        "names",
        metavar="NAME",
        nargs="*",
        help=f"{', '.join(NAMES)} (default: every model but gtcrn and the signed ones)",
    )
    parser.add_argument(
        "--threads", type=thread_counts, default="1,2", help="the counts to time (default: 1,2)"
    )
    parser.add_argument(
        "--peers",
        type=peer_list,
        default=",".join(PEERS),
        help="what to time models against, or none (default: %(default)s)",
    )
    parser.add_argument(
        "--cpu",
        default="native",
        help="what models and single kernels are compiled for; peers stay native",
    )
    parser.add_argument(
        "--batch", type=positive, default=1, help="of the ONNX networks' inputs (default: 1)"
    )
    parser.add_argument(
        "--only",
        choices=[name for names in PARTS.values() for name in names],
        help="the one model to run, of sizes, decode or quantized",
    )
    parser.add_argument("--rounds", type=positive, default=20, help="turns for each (default: 20)")
    parser.add_argument("--plot", metavar="FILE.svg", type=Path, help="plot the models or fusion")
    flags = [word for word in sys.argv[1:] if word.startswith("--benchmark_")]
    arguments = parser.parse_intermixed_args([word for word in sys.argv[1:] if word not in flags])
    arguments.flags = flags
    unbatched = [] if arguments.batch == 1 else [*TFLITE, *STREAMING]
    arguments.names = arguments.names or [name for name in DEFAULT_MODELS if name not in unbatched]
    if unknown := [name for name in arguments.names if name not in NAMES]:
        parser.error(f"received {', '.join(unknown)}; expected some of {', '.join(NAMES)}")
    refusing = [name for name in arguments.names if name in unbatched or name not in MODELS]
    if arguments.batch > 1 and refusing:
        parser.error(f"received --batch, which {refusing[0]} does not take")
    if arguments.rounds < 2:
        parser.error("quartiles need at least 2 rounds")
    if flags and not {"fusion", "passes"}.intersection(arguments.names):
        parser.error(f"received {flags[0]}, which only fusion and passes take")
    if only := arguments.only:
        owner = next(name for name in PARTS if only in PARTS[name])
        if PARTS.keys() & arguments.names != {owner}:
            parser.error(f"received --only {only}, which only {owner} takes")
    if plot := arguments.plot:
        if ("fusion" in arguments.names) == any(name in MODELS for name in arguments.names):
            parser.error("received --plot, which takes either models or fusion")
        if plot.suffix not in (".svg", ".png") or not plot.parent.is_dir():
            parser.error(f"received {plot}; expected an .svg or .png file in a folder that exists")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    names, counts, rounds = arguments.names, arguments.threads, arguments.rounds
    models = [name for name in dict.fromkeys(names) if name in MODELS]
    against_peers = [batched_path(name, arguments.batch) for name in models]
    against_itself = [model_path(name) for name in views.MODELS if "views" in names]

    print(f"{cpu_name()}\n")
    results = [
        measure(path, arguments.peers, threads, arguments.cpu, rounds)
        for path in against_peers
        for threads in counts
    ]
    if results:
        print_standings(results, arguments.cpu, arguments.batch)
    for threads in counts:
        if "te" in names:
            print(f"Tensor expressions against operators, threads: {threads}\n")
            rows = [compare_twins(*twin, threads, rounds) for twin in twins()]
            print_markdown(["computation", ">te.compute", ">ops", SPEED, ">difference"], rows)
        if "views" in names:
            print(f"Against the view passes off, threads: {threads}\n")
            rows = [views.compare_views(path, threads, rounds) for path in against_itself]
            print_markdown(views.HEADERS, rows)
        if "chains" in names or ("fusion" in names and not arguments.flags):
            chains(threads, rounds)
    if "limits" in names:
        limits(arguments.cpu, rounds)
    if "sorting" in names:
        sorting(arguments.cpu, rounds)
    if "incremental" in names:
        incremental(arguments.cpu, rounds)
    if "schedule" in names:
        schedule(arguments.cpu, counts, rounds)
    if "preprocess" in names:
        preprocess(arguments.cpu, rounds)
    if "fusion" in names:
        fusion(arguments.flags, arguments.plot)
    if "passes" in names:
        passes(arguments.flags)
    if "scaling" in names:
        scaling()
    if "loading" in names:
        loading(rounds)
    if "sizes" in names:
        sizes(arguments.only, rounds)
    if "decode" in names:
        decode(arguments.only, rounds)
    if "quantized" in names:
        quantized(arguments.only, arguments.cpu, rounds)
    if results and arguments.plot:
        if not any(result.against for result in results):
            sys.exit("Nothing to plot: none of the peers ran these models.")
        plot_standings(results, f"{cpu_name()}, batch {arguments.batch}", arguments.plot)
    if wrong := {each.model for each in results if each.accuracy.error > each.accuracy.allowed}:
        sys.exit(f"The error is more than is allowed: {', '.join(sorted(wrong))}")


if __name__ == "__main__":
    try:
        main()
    except (plait.Error, DownloadError) as error:
        sys.exit(f"error: {error}")
