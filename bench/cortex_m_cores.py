"""MLPerf Tiny's models on the emulated cores other than the Cortex-M4 and M55."""

import argparse
from collections.abc import Sequence

from board_runs import measure_golden, print_profile
from markdown import print_markdown

USUAL_MODELS = {
    "cortex-m0plus": ["kws"],
    "cortex-m3": ["kws"],
    "cortex-m7": ["kws"],
    "cortex-m33": ["kws"],
    "cortex-m85": ["kws"],
    "rv32imc": ["kws"],
    "rv32gcv": ["kws", "resnet8"],
    "rv64gcv": ["kws"],
}
# CMSIS-NN's plain C kernels, by gcc -O2, called from Plait's C through --accelerator cmsis-nn.
PEER_INSTRUCTIONS = {
    ("cortex-m0plus", "kws"): 28_900_000,
    ("cortex-m3", "kws"): 10_500_000,
    ("rv32imc", "kws"): 16_300_000,
}
HEADERS = ["core", "model", ">instructions", ">peer", ">fewer", ">RAM", ">flash", ">stack"]
HEADERS += [">C compiler, s", ">exact"]


def compare_cores(pairs: Sequence[tuple[str, str]], arguments: argparse.Namespace) -> bool:
    """Measures each core and model. Returns whether every output was exact."""
    rows, is_exact = [], True
    for cpu, name in pairs:
        result = measure_golden(name, cpu, arguments)
        firmware, peer = result.firmware, PEER_INSTRUCTIONS.get((cpu, name))
        is_exact &= result.is_exact
        row = [cpu, name, f"{result.instructions:,.0f}"]
        row += [f"{peer:,}", f"{peer / result.instructions:.2f}x"] if peer else ["", ""]
        sizes = firmware.ram_bytes(name), firmware.flash_bytes, result.stack_bytes
        row += [f"{size:,}" for size in sizes]
        rows.append([*row, f"{firmware.compile_seconds:.1f}", result.verdict])
        if arguments.profile:
            print_profile(name, cpu, firmware.profile(name, [result.first_input]))
    print("The other cores, against CMSIS-NN's plain C: emulated instructions; sizes in bytes\n")
    print_markdown(HEADERS, rows)
    return is_exact
