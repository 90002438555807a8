"""Emits a fuzzer's model under a RAM limit, and runs it: a Cortex-M's on QEMU, any other's here."""

import re
import tempfile
from pathlib import Path

import numpy as np

import emitted
import plait
from conftest import require_tools

from board import TOOLS, Firmware, Layout  # isort: skip  # conftest puts its folder on the path.

CORTEX_M = ["cortex-m4", "cortex-m55"]
BOARD_PORTS, BOARD_RAM = 16, 490 * 1024


def random_memory_options(random):
    """`ram_share` places the limit from the smallest arena, at 0, to that with no limit, at 1."""
    options = {"io_in_arena": random.random() < 0.7}
    if random.random() < 0.5:
        return options | {"cpu": random.choice(CORTEX_M), "ram_share": random.choice([None, 0, 1])}
    return options | {
        "target": random.choice(["c", "llvm", "llvm"]),
        "cpu": random.choice(["generic", "native"]),
        "threads": random.choice([1, 1, 3]),
        "ram_share": random.choice([0, 0, 0.5, 1]),
    }


def emit_within_limit(model, folder, ram_share=None, **options):
    """A limit that some plan is known to meet must be met."""

    def arena(limit):
        header = plait.emit(model, folder, ram_limit=limit, **options)[0]
        return emitted.macros(header)["ARENA_BYTES"]

    unlimited = arena(None)
    if ram_share is None:
        return
    try:
        smallest = arena(0)
    except plait.Error as refusal:
        if not (named := re.search(r"smallest arena\D+(\d+) bytes", str(refusal))):
            raise
        smallest = int(named[1])
    assert smallest <= unlimited, f"the smallest arena is {smallest}, but {unlimited} with no limit"
    limit = smallest + int(ram_share * (unlimited - smallest))
    assert arena(limit) <= limit, f"the arena is over the limit of {limit}"


def _on_board(model, folder, inputs, like, options):
    """None if the model is too large for the board, or has sizes."""
    require_tools(*TOOLS)
    if len(inputs) + len(like) > BOARD_PORTS or sum(x.nbytes for x in inputs) > BOARD_RAM:
        return None
    emit_within_limit(model, folder, name="fuzz", **options)  # The Makefile writes "net" itself.
    header = folder / "fuzz.h"
    if "SIZE_SLOTS" in emitted.macros(header) or Layout(header).size > BOARD_RAM:
        return None
    try:
        firmware = Firmware(folder, options["cpu"], ["fuzz"])
    except RuntimeError as error:
        if "region `FLASH'" in str(error):
            return None
        raise
    (run,) = firmware.run([("fuzz", [x.tobytes() for x in inputs])])
    pairs = zip(run.outputs, like, strict=True)
    return [np.frombuffer(data, x.dtype).reshape(x.shape) for data, x in pairs]


def run_emitted(model, inputs, like, sizes=None, **options):
    """Returns the outputs, shaped as `like`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.get("cpu") in CORTEX_M:
            results = _on_board(model, folder, inputs, like, options)
            return results or run_emitted(
                model, inputs, like, sizes, **options | {"cpu": "generic"}
            )
        emit_within_limit(model, folder, **options)
        program = emitted.Program(folder, flags=["-O1"])
        return program.run_at(sizes, inputs, like)
