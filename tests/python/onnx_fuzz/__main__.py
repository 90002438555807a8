"""The long run: ./dev fuzz onnx. Its work is done in a second process, which is free to crash."""

import argparse
import itertools
import multiprocessing
import signal
import sys
import time
from collections import Counter
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import plait
from onnx_fuzz.case import random_case, supported_operators
from onnx_fuzz.compare import Verdict, expected_values, judge
from onnx_fuzz.free import other_runs
from onnx_fuzz.runtimes import Rejected
from onnx_fuzz.shrink import shrink

FINDINGS = Path(__file__).resolve().parents[3] / "build" / "fuzz"
PATIENCE_SECONDS = 120


def _with_alarm(function, *arguments):
    signal.alarm(PATIENCE_SECONDS)
    return function(*arguments)


class Worker:
    def __init__(self):
        self._pool = None

    def call(self, function, *arguments):
        """None if the process dies."""
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            return self._pool.submit(_with_alarm, function, *arguments).result()
        except BrokenExecutor:
            self.close()
            return None

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None

    def examine(self, case):
        try:
            values = case and self.call(expected_values, case)
            runs = values and self.call(other_runs, case)
        except Rejected:
            return Verdict("invalid"), None
        if values is None or runs is None:
            return Verdict("lost to a crash of ONNX Runtime"), None
        death = Verdict("crashed", f"it died, or took over {PATIENCE_SECONDS} seconds")
        return self.call(judge, case, values, plait.compile, runs) or death, values


def report(seed, case, verdict):
    FINDINGS.mkdir(parents=True, exist_ok=True)
    path = FINDINGS / f"onnx-{seed}.onnx"
    onnx.save(case.model, path)
    np.savez(path.with_suffix(".npz"), *case.feeds.values())
    print(f"\nSeed {seed} {verdict.kind}: {verdict.detail}\n{case}\nsaved as {path}", flush=True)


def main():
    parser = argparse.ArgumentParser("./dev fuzz onnx")
    parser.add_argument("minutes", type=float, nargs="?", default=60)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--quantized", action="store_true", help="a quantized layer in each graph")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    worker, counts, compared, findings = Worker(), Counter(), set(), 0
    for seed in itertools.count(arguments.first_seed):
        case = worker.call(random_case, seed, None, arguments.quantized)
        verdict, _ = worker.examine(case)
        counts[verdict.kind] += 1
        if verdict.kind == "right":
            compared |= case.operators()
        elif verdict.is_finding:
            findings += 1
            report(seed, *shrink(case, worker.examine))
        elif verdict.kind == "upheld by the reference":
            report(seed, *shrink(case, worker.examine))
        else:
            print(f"Seed {seed} {verdict.kind}: {verdict.detail}", flush=True)
        if time.monotonic() > deadline:
            break
    worker.close()

    print(f"\n{counts.total()} graphs, from seed {arguments.first_seed} to {seed}: {dict(counts)}")
    print(f"Never compared: {', '.join(sorted(supported_operators() - compared)) or 'none'}")
    print(f"{findings} findings")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
