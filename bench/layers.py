"""Times single layers of random shapes against ONNX Runtime: see docs/benchmarks.md."""

import argparse
import itertools
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from statistics import geometric_mean

import plait
from layer_timing import NEAR_BEST, SLOW, Timing, WrongResultError, time_layer
from machine import cpu_name
from markdown import print_markdown
from plait._cli.terminal import progress_bar
from plait._cli.values import positive
from plait._formats import format_seconds
from random_layers import FAMILIES, family_of, random_layer

_CLIFF = 0.7
_WORST_LAYERS = 10
_WORST_CHOICES = 5


def _summary(name: str, timings: Sequence[Timing]) -> list[object]:
    speeds = [timing.speed() for timing in timings]
    under = (sum(speed < bar for speed in speeds) for bar in (SLOW, _CLIFF))
    compiling = format_seconds(sum(timing.compile_seconds for timing in timings))
    return [name, len(speeds), f"{geometric_mean(speeds):.2f}x", *under, compiling]


def _print_speeds(timings: Mapping[int, Timing]) -> None:
    groups: dict[str, list[Timing]] = {family: [] for family in FAMILIES}
    for seed, timing in timings.items():
        groups[family_of(seed)].append(timing)
    groups["all"] = list(timings.values())
    print_markdown(
        [
            "family",
            ">layers",
            ">geometric mean",
            f">under {SLOW}x",
            f">under {_CLIFF}x",
            ">compile",
        ],
        [_summary(name, group) for name, group in groups.items() if group],
    )
    print("The worst layers\n")
    worst = sorted(timings.items(), key=lambda item: item[1].speed())[:_WORST_LAYERS]
    print_markdown(
        [">seed", "layer", ">Plait", ">ONNX Runtime", ">speed"],
        [
            [seed, t.label, *map(format_seconds, (t.seconds, t.peer_seconds)), f"{t.speed():.2f}x"]
            for seed, t in worst
        ],
    )


def _print_choices(timings: Mapping[int, Timing]) -> None:
    choices = [(*t.choice, seed) for seed, t in timings.items() if t.choice]
    if not choices:
        print("No layer has a runner-up with another schedule.")
        return
    ratios = [ratio for ratio, _, _ in choices]
    near = sum(ratio <= NEAR_BEST for ratio in ratios) / len(ratios)
    print("The chosen schedule's time over the best one's, for the layers that have a choice\n")
    print_markdown(
        [">layers", ">geometric mean", f">within {NEAR_BEST - 1:.0%}"],
        [[len(ratios), f"{geometric_mean(ratios):.3f}x", f"{near:.0%}"]],
    )
    print_markdown(
        [">seed", "layer", ">over the best", ">best runner-up"],
        [
            [seed, timings[seed].label, f"{ratio:.2f}x", rank or "none"]
            for ratio, rank, seed in sorted(choices, reverse=True)[:_WORST_CHOICES]
        ],
    )


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"received {text!r}, expected an integer of 0 or more")
    return int(text)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench layers", description=__doc__)
    parser.add_argument("--count", type=positive, default=300, help="of layers (default: 300)")
    parser.add_argument("--first-seed", metavar="N", type=_natural, default=0, help="(default: 0)")
    parser.add_argument(
        "--family",
        metavar="NAME",
        choices=list(FAMILIES),
        help=f"take only the seeds that draw one of: {', '.join(FAMILIES)}",
    )
    parser.add_argument(
        "--cpu", default="native", help="what Plait compiles for; ONNX Runtime stays native"
    )
    parser.add_argument(
        "--runners-up",
        metavar="N",
        type=_natural,
        default=0,
        help="also time the scheduler's next N tiles",
    )
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    family, cpu = arguments.family, arguments.cpu
    wanted = (s for s in itertools.count(arguments.first_seed) if family in (None, family_of(s)))
    seeds = list(itertools.islice(wanted, arguments.count))
    # A CPU that Plait does not know would otherwise fail every layer.
    x = plait.te.placeholder((1,))
    plait.compile(plait.Graph([x], {"y": -x}), cpu=cpu, threads=1)

    print(f"{cpu_name()}\n")
    print(f"Plait for cpu {cpu}, ORT {version('onnxruntime')}, threads: 1, ", end="")
    print(f"seeds {seeds[0]} to {seeds[-1]}\n", flush=True)
    timings, failures = {}, []
    with progress_bar(animated=False) as bar:
        task = bar.add_task("layers", total=len(seeds))
        for seed in seeds:
            layer = random_layer(seed)
            try:
                timings[seed] = time_layer(layer, cpu, arguments.runners_up)
            except (plait.Error, WrongResultError) as error:
                failures.append(f"Seed {seed} failed, {layer.label}: {error}")
            bar.update(task, advance=1, refresh=True)
    if timings:
        _print_speeds(timings)
        if arguments.runners_up:
            _print_choices(timings)
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    try:
        main()
    except plait.Error as error:
        sys.exit(f"error: {error}")
