"""Times PyTorch's models through both of Plait's doors, against eager mode and Inductor."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import plait
from machine import cpu_name
from markdown import print_markdown
from plait._comparison import TOLERANCE, relative_error
from plait._formats import format_seconds
from pytorch_models import CASES, Case, case_named
from timing import compare, take_turns

DOORS = ("torch.compile", "export")
RUNNERS = ("eager", "Inductor", *DOORS)


def _prepare(traces_rnns: bool) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch._inductor.config.freezing = True
    torch._dynamo.config.allow_rnn = traces_rnns


def _runner(name: str, case: Case) -> Callable[..., Any]:
    if name == "eager":
        return case.model  # type: ignore[no-any-return]
    if name == "export":
        program = torch.export.export(case.model, case.calls[0], dynamic_shapes=case.dynamic_shapes)
        return plait.compile(program, threads=1)
    backend = "inductor" if name == "Inductor" else "plait"
    dynamic = case.dynamic_shapes is not None
    return torch.compile(case.model, backend=backend, dynamic=dynamic)  # type: ignore[no-any-return]


def _first_result(model: str, runner: str) -> float:
    case, start = case_named(model), time.perf_counter()
    _runner(runner, case)(*case.calls[0])
    return time.perf_counter() - start


def _in_new_process(traces_rnns: bool, function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn"), _prepare, (traces_rnns,)) as pool:
        return pool.submit(function, *arguments).result()


def _one_pass(runner: Callable[..., Any], case: Case) -> list[Any]:
    return [runner(*call) for call in case.calls]


def _steady(model: str, rounds: int) -> tuple[float, dict[str, list[float]]]:
    """The worst error of Plait's results, and each runner's time in each round."""
    case = case_named(model)
    passes = {name: partial(_one_pass, _runner(name, case), case) for name in RUNNERS}
    results = {name: list(map(np.asarray, tree_leaves(run()))) for name, run in passes.items()}
    pairs = (pair for door in DOORS for pair in zip(results[door], results["eager"], strict=True))
    error = max(relative_error(*pair) for pair in pairs)
    return error, dict(zip(RUNNERS, take_turns(model, list(passes.values()), rounds), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench pytorch", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES), help="or any of torchvision's")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--allow-rnn", action="store_true", help="have torch.compile trace RNNs")
    arguments = parser.parse_args()
    in_new_process = partial(_in_new_process, arguments.allow_rnn)
    table, waits = [], []
    speeds: dict[str, list[float]] = {door: [] for door in DOORS}
    for model in arguments.models:
        with TemporaryDirectory() as cache:
            # Inductor keeps its precompiled headers in the temporary folder.
            os.environ |= {"TORCHINDUCTOR_CACHE_DIR": cache, "TMPDIR": cache}
            first = [in_new_process(_first_result, model, name) for name in RUNNERS[1:]]
            error, times = in_new_process(_steady, model, arguments.rounds)
        if error > TOLERANCE:
            sys.exit(f"{model} differs from eager PyTorch by {error:.1e}")
        peer = min(times["eager"], times["Inductor"], key=median)
        row = [model, *(format_seconds(median(times[name])) for name in RUNNERS[:2])]
        for door in DOORS:
            speeds[door].append((result := compare(times[door], peer)).ratio())
            row += [format_seconds(result.seconds), result.speed()]
        table.append([*row, f"{error:.1e}"])
        waits.append([model, *(f"{seconds:.1f} s" for seconds in first)])
    means = (cell for door in DOORS for cell in ("", f"{geometric_mean(speeds[door]):.2f}x"))
    print(f"One thread of {cpu_name()}, PyTorch {torch.__version__}\n")
    headers = [">eager", ">Inductor", *(x for door in DOORS for x in (f">{door}", ">speed"))]
    print_markdown(["model", *headers, ">error"], [*table, ["geometric mean", "", "", *means, ""]])
    print_markdown(["first result", *(f">{name}" for name in RUNNERS[1:])], waits)


if __name__ == "__main__":
    main()
