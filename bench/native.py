"""Runs the programs built on Google Benchmark, and collects their repetitions."""

import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from models import ROOT
from plait._cli.terminal import progress_bar

# For each benchmark's name, the fields and counters of each repetition. Times are in seconds.
Results = dict[str, list[dict[str, Any]]]

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}
_OWN_OUTPUT = ("--benchmark_format", "--benchmark_list_tests")


def run_native(name: str, flags: Sequence[str]) -> Results:
    """Of two values for one flag, the later wins. No results if a flag asks for other output."""
    program = ROOT / "build" / "release" / "bench" / f"{name}_benchmark"
    command = [str(program), "--benchmark_enable_random_interleaving=true", *flags]
    if any(flag.startswith(_OWN_OUTPUT) for flag in flags):
        _run(command, stdout=None)
        return {}
    # The tables need each repetition.
    command += ["--benchmark_format=json", "--benchmark_report_aggregates_only=false"]
    command += ["--benchmark_display_aggregates_only=false"]
    with progress_bar() as bar:
        bar.add_task(name, total=None)
        output = _run(command, stdout=subprocess.PIPE)
    if not output:
        sys.exit(1)  # The program has said that the filter matches nothing.
    results: Results = {}
    runs = [run for run in json.loads(output)["benchmarks"] if run["run_type"] == "iteration"]
    for run in sorted(runs, key=lambda r: (r["family_index"], r["per_family_instance_index"])):
        run["real_time"] *= _SECONDS[run["time_unit"]]
        results.setdefault(run["run_name"], []).append(run)
    return results


def _run(command: Sequence[str], stdout: int | None) -> bytes | None:
    process = subprocess.run(command, stdout=stdout)
    if process.returncode != 0:
        sys.exit(f"{command[0]} ended with status {process.returncode}")
    return process.stdout
