"""MLPerf Tiny's models on emulated Cortex-M boards, against TFLite Micro with CMSIS-NN.

Further tables have the other quantized forms, the other Arm and RISC-V cores, and streaming.
"""

import argparse
import sys
from pathlib import Path
from statistics import geometric_mean

import cortex_m_forms
import cycles
import plait
from board import CORES
from board_runs import Golden as Golden
from board_runs import measure_golden, print_profile
from cortex_m_cores import USUAL_MODELS, compare_cores
from cortex_m_forms import FORMS, measure_form
from cortex_m_streams import STREAMS, compare_streams
from markdown import print_markdown
from models import ROOT, DownloadError

MODELS = ["kws", "vww", "resnet8", "ad"]

# The fastest builds that were found, measured as Plait is: see docs/benchmarks.md.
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
# The best of ST's and Plumerai's on an STM32L4R5, a Cortex-M4, in MLPerf Tiny v1.1 and v1.4.
RECORD_CYCLES = {"kws": 5_210_000, "vww": 10_720_000, "resnet8": 19_880_000, "ad": 486_000}
COUNT_HEADERS = ["model", ">instructions", ">peer", ">fewer"]
CYCLE_HEADERS = [">modelled cycles", ">record"]
SIZE_HEADERS = [">RAM", ">peer", ">flash", ">peer", ">stack", ">exact"]


def compare_on(cpu: str, arguments: argparse.Namespace) -> bool:
    """Returns whether every output was exact."""
    rows, gains, is_exact = [], {}, True
    has_cycles = cpu == cycles.CPU
    for name in arguments.models:
        result = measure_golden(name, cpu, arguments)
        firmware = result.firmware
        is_exact &= result.is_exact
        gains[name] = PEER_INSTRUCTIONS[cpu][name] / result.instructions
        counts = [f"{count:,.0f}" for count in (result.instructions, PEER_INSTRUCTIONS[cpu][name])]
        counts.append(f"{gains[name]:.2f}x")
        if has_cycles or arguments.profile:
            costs = firmware.profile(name, [result.first_input])
            if has_cycles:
                modelled = sum(cost.cycles for cost in costs.values())
                counts += [f"{modelled:,}", f"{RECORD_CYCLES[name]:,}"]
            if arguments.profile:
                print_profile(name, cpu, costs)
        sizes = [firmware.ram_bytes(name), PEER_RAM[cpu][name], firmware.flash_bytes]
        sizes += [PEER_FLASH[cpu][name], result.stack_bytes]
        rows.append([name, *counts, *(f"{size:,}" for size in sizes), result.verdict])

    print(f"{cpu}, against {PEER}: emulated instructions; sizes in bytes\n")
    print_markdown(COUNT_HEADERS + CYCLE_HEADERS * has_cycles + SIZE_HEADERS, rows)
    if has_cycles:
        print("The cycles are a model's, with no flash waits. The records were timed on a chip.")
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
            print_profile(name, cpu, results[-1].firmware.profile(name, [results[-1].first_input]))
    print(f"{cpu}, the other forms: emulated instructions, not cycles; sizes in bytes\n")
    print_markdown(cortex_m_forms.HEADERS, [result.row for result in results])
    return all(result.is_right for result in results)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench cortex-m", description=__doc__)
    add = parser.add_argument
    known = [*MODELS, *FORMS, *STREAMS]
    add("names", metavar="MODEL", nargs="*", help=", ".join(known))
    add("--cpu", choices=CORES, help="only this one")
    add("--profile", action="store_true", help="count each kernel's instructions and M4 cycles")
    add("--separate-io", action="store_true", help="emit without --io-in-arena")
    add("--disable", metavar="PASS", action="append", default=[], help="leave a pass out")
    add("--folder", type=Path, default=ROOT / "build" / "cortex-m", help="for sources and images")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"received {', '.join(unknown)}; expected some of {', '.join(known)}")
    arguments.models = [name for name in arguments.names or MODELS if name in MODELS]
    arguments.forms = [name for name in arguments.names or FORMS if name in FORMS]
    arguments.streams = [name for name in arguments.names or STREAMS if name in STREAMS]
    return arguments


def on_other_cores(arguments: argparse.Namespace) -> list[tuple[str, str]]:
    """Cores and models. Naming both gives a pair that is not among the usual ones."""
    is_named = arguments.cpu and arguments.names
    return [
        (cpu, name)
        for cpu, usual in USUAL_MODELS.items()
        for name in arguments.models
        if arguments.cpu in (None, cpu) and (is_named or name in usual)
    ]


def main() -> None:
    arguments = parse_arguments()
    if absent := [name for name in arguments.forms if not FORMS[name].path.exists()]:
        note = f"Not found: {', '.join(dict.fromkeys(str(FORMS[name].path) for name in absent))}."
        if arguments.names:
            sys.exit(note)
        print(f"{note} They are left out.\n")
        arguments.forms = [name for name in arguments.forms if name not in absent]
    cpus = [cpu for cpu in CPUS if arguments.cpu in (None, cpu)]
    verdicts = [compare_on(cpu, arguments) for cpu in cpus if arguments.models]
    if pairs := on_other_cores(arguments):
        verdicts.append(compare_cores(pairs, arguments))
    if arguments.cpu and arguments.names:
        cpus = [arguments.cpu]
    as_on_the_host = [measure_forms_on(cpu, arguments) for cpu in cpus if arguments.forms]
    if cpus and arguments.streams:
        as_on_the_host.append(compare_streams(cpus, arguments))
    print(f"The sources and images are in {arguments.folder}.")
    if not all(verdicts):
        sys.exit("Some outputs differ from TFLite Micro's.")
    if not all(as_on_the_host):
        sys.exit("Some outputs differ from those of the generic C on the host.")


if __name__ == "__main__":
    try:
        main()
    except (plait.Error, DownloadError) as error:
        sys.exit(f"error: {error}")
