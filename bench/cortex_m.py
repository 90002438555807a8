"""MLPerf Tiny's models on emulated Cortex-M boards, against TFLite Micro with CMSIS-NN.

A second table has the other quantized forms.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, mean

import numpy as np

import cortex_m_forms
import plait
from board import Firmware
from cortex_m_forms import FORMS, measure_form
from markdown import print_markdown
from models import PUBLISHED_FOLDER, ROOT

MODELS = ["kws", "vww", "resnet8", "ad"]

# The fastest builds that were found, measured as Plait is: see docs/bare-metal.md.
PEER = "TFLite Micro 90b983c2 with CMSIS-NN 99f736a6"
PEER_INSTRUCTIONS = {
    "cortex-m4": {"kws": 7_229_100, "vww": 22_609_000, "resnet8": 28_506_800, "ad": 573_200},
    "cortex-m55": {"kws": 1_696_900, "vww": 6_034_900, "resnet8": 4_422_300, "ad": 63_300},
}
PEER_FLASH = {
    "cortex-m4": {"kws": 107_980, "vww": 387_332, "resnet8": 149_836, "ad": 304_740},
    "cortex-m55": {"kws": 105_240, "vww": 384_592, "resnet8": 145_720, "ad": 297_772},
}
PEER_RAM = {
    "cortex-m4": {"kws": 22_820, "vww": 100_708, "resnet8": 54_996, "ad": 2_580},
    "cortex-m55": {"kws": 27_348, "vww": 100_772, "resnet8": 55_028, "ad": 9_268},
}
CPUS = list(PEER_INSTRUCTIONS)
HEADERS = ["model", ">instructions", ">peer", ">fewer", ">RAM", ">peer", ">flash", ">peer"]
HEADERS += [">stack", ">exact"]


@dataclass
class Golden:
    """Inputs, and TFLite Micro's outputs for them."""

    inputs: list[bytes]
    outputs: list[bytes]

    @classmethod
    def load(cls, path: Path) -> "Golden":
        with np.load(path) as file:
            return cls(*([case.tobytes() for case in file[key]] for key in ("inputs", "outputs")))


def print_profile(firmware: Firmware, name: str, cpu: str, data: bytes) -> None:
    costs = firmware.profile(name, [data])
    total = sum(cost.instructions for cost in costs.values())
    rows = [
        [symbol, cost.calls, f"{cost.instructions:,}", f"{cost.instructions / total:.1%}"]
        for symbol, cost in costs.items()
    ]
    print(f"{name} on {cpu}: {total:,} instructions\n")
    print_markdown(["function", ">calls", ">instructions", ">share"], rows)


def compare_on(cpu: str, arguments: argparse.Namespace) -> bool:
    """Returns whether every output was exact."""
    rows, gains, is_exact = [], {}, True
    for name in arguments.models:
        golden = Golden.load(PUBLISHED_FOLDER / f"{name}.golden.npz")
        folder = arguments.folder / cpu / name
        model = PUBLISHED_FOLDER / f"{name}.tflite"
        in_arena = not arguments.separate_io
        plait.emit(
            model, folder, name=name, cpu=cpu, disable=arguments.disable, io_in_arena=in_arena
        )
        firmware = Firmware(folder, cpu, [name])
        runs = firmware.run([(name, [data]) for data in golden.inputs])
        exact = sum(run.outputs == [data] for run, data in zip(runs, golden.outputs, strict=True))
        is_exact &= exact == len(runs)
        instructions = mean(run.instructions for run in runs)
        gains[name] = PEER_INSTRUCTIONS[cpu][name] / instructions
        counts = [f"{count:,.0f}" for count in (instructions, PEER_INSTRUCTIONS[cpu][name])]
        sizes = [firmware.ram_bytes(name), PEER_RAM[cpu][name], firmware.flash_bytes]
        sizes += [PEER_FLASH[cpu][name], max(run.stack_bytes for run in runs)]
        cells = [f"{gains[name]:.2f}x", *(f"{size:,}" for size in sizes), f"{exact}/{len(runs)}"]
        rows.append([name, *counts, *cells])
        if arguments.profile:
            print_profile(firmware, name, cpu, golden.inputs[0])

    print(f"{cpu}, against {PEER}: emulated instructions, not cycles; sizes in bytes\n")
    print_markdown(HEADERS, rows)
    summary = f"Geometric mean: {geometric_mean(gains.values()):.2f}x fewer instructions"
    if gains.pop("vww", None) and gains:
        summary += f"; without vww, {geometric_mean(gains.values()):.2f}x"
    print(f"{summary}.\n", flush=True)
    return is_exact


def measure_forms_on(cpu: str, arguments: argparse.Namespace) -> bool:
    """Returns whether every output was the host's."""
    results = []
    for name in arguments.forms:
        folder = arguments.folder / cpu / name
        results.append(
            measure_form(name, cpu, folder, arguments.disable, not arguments.separate_io)
        )
        if arguments.profile:
            print_profile(results[-1].firmware, name, cpu, results[-1].first_input)
    print(f"{cpu}, the other forms: emulated instructions, not cycles; sizes in bytes\n")
    print_markdown(cortex_m_forms.HEADERS, [result.row for result in results])
    return all(result.is_right for result in results)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench cortex-m", description=__doc__)
    add = parser.add_argument
    known = [*MODELS, *FORMS]
    add("names", metavar="MODEL", nargs="*", help=", ".join(known))
    add("--cpu", choices=CPUS, help="only this one")
    add("--profile", action="store_true", help="count each kernel's instructions")
    add("--separate-io", action="store_true", help="emit without --io-in-arena")
    add("--disable", metavar="PASS", action="append", default=[], help="leave a pass out")
    add("--folder", type=Path, default=ROOT / "build" / "cortex-m", help="for sources and images")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"received {', '.join(unknown)}; expected some of {', '.join(known)}")
    arguments.models = [name for name in arguments.names or MODELS if name in MODELS]
    arguments.forms = [name for name in arguments.names or FORMS if name in FORMS]
    return arguments


def main() -> None:
    arguments = parse_arguments()
    files = [f"{name}.{kind}" for name in arguments.models for kind in ("tflite", "golden.npz")]
    if missing := [file for file in files if not (PUBLISHED_FOLDER / file).exists()]:
        sys.exit(
            f"Not in {PUBLISHED_FOLDER}: {', '.join(missing)}. Set PLAIT_MODELS to their folder."
        )
    if absent := [name for name in arguments.forms if not FORMS[name].path.exists()]:
        note = f"Not found: {', '.join(dict.fromkeys(str(FORMS[name].path) for name in absent))}."
        if arguments.names:
            sys.exit(note)
        print(f"{note} They are left out.\n")
        arguments.forms = [name for name in arguments.forms if name not in absent]
    cpus = [cpu for cpu in CPUS if arguments.cpu in (None, cpu)]
    verdicts = [compare_on(cpu, arguments) for cpu in cpus if arguments.models]
    as_on_the_host = [measure_forms_on(cpu, arguments) for cpu in cpus if arguments.forms]
    print(f"The sources and images are in {arguments.folder}.")
    if not all(verdicts):
        sys.exit("Some outputs differ from TFLite Micro's.")
    if not all(as_on_the_host):
        sys.exit("Some outputs differ from those of the generic C on the host.")


if __name__ == "__main__":
    try:
        main()
    except plait.Error as error:
        sys.exit(f"error: {error}")
