"""Runs a stub's script against a stand-in for tpu-mlir, whose bmodels bmrt.cpp loads."""

import argparse
import functools
import json
import os
from pathlib import Path

from emitted import execute
from standins.compiled_subgraph import compile_subgraph

# Each tool writes its arguments, after those of the tools that made its inputs, to its last one.
_TOOL = """#!/bin/sh
for result; do :; done
for word; do case $word in *.mlir | *.table) [ "$word" = "$result" ] || cat "$word" || exit ;; esac
done > "$result.new"
printf '%s\\n' "$@" >> "$result.new" && mv "$result.new" "$result"
"""


def _parser():
    parser = argparse.ArgumentParser(allow_abbrev=False, exit_on_error=False)
    for name in ("model_name", "model_def", "mlir", "dataset", "chip", "model"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--calibration_table")
    parser.add_argument("--quantize", choices=["F32", "F16", "BF16", "INT8"])
    parser.add_argument("--addr_mode", choices=["basic", "io_alone"], default="basic")
    parser.add_argument("--quant_input", action="store_true")
    parser.add_argument("--quant_output", action="store_true")
    parser.add_argument("-o")
    parser.add_argument("calibrated", nargs="*")
    return parser


def run_script(folder, *arguments):
    tools = folder / "tools"
    tools.mkdir(exist_ok=True)
    for name in ("model_transform", "run_calibration", "model_deploy"):
        (tools / name).write_text(_TOOL)
        (tools / name).chmod(0o755)
    path = f"{tools}{os.pathsep}{os.environ['PATH']}"
    execute("sh", folder / "net_bmodels.sh", *arguments, env=os.environ | {"PATH": path})


def _port(shape, limits, is_input):
    """As in tpu-mlir, what is never negative is unsigned, and an input's scale is a multiplier."""
    dtype, scale, zero_point = 0, 1, 0
    if limits:
        low, high = limits
        step = (high - low) / 255
        dtype, scale = 2 if low < 0 else 3, 1 / step if is_input else step
        zero_point = round(-low / step) - (128 if low < 0 else 0)
    return " ".join(map(str, [dtype, scale, zero_point, len(shape), *shape]))


_compile_once = functools.cache(compile_subgraph)


def make_bmodels(folder, chip, inputs=None, outputs=None):
    """In INT8 if it is given the (low, high) that calibration finds for inputs and for outputs."""
    run_script(folder, chip, *(("INT8", folder) if inputs else ("F32",)))
    for bmodel in folder.glob("net_*.bmodel"):
        given = _parser().parse_intermixed_args(bmodel.read_text().splitlines())
        assert (given.quantize == "INT8") == bool(given.calibration_table and given.dataset)
        assert not given.dataset or Path(given.dataset) == folder.resolve() / bmodel.stem
        subgraph = _compile_once(folder / given.model_def)
        head = [given.chip, given.model_name, int(given.addr_mode == "io_alone")]
        head += [json.dumps(str(subgraph.library)), len(subgraph.inputs), len(subgraph.outputs)]
        lines = [" ".join(map(str, head))]
        lines += [_port(x, given.quant_input and inputs, True) for x in subgraph.inputs.values()]
        lines += [
            _port(y, given.quant_output and outputs, False) for y in subgraph.outputs.values()
        ]
        bmodel.write_text("\n".join(lines) + "\n")
