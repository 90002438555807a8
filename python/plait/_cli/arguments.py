"""The grammar of the command line."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from plait import _core
from plait._accelerator.load import shipped
from plait._cli import preprocess, values
from plait._cli.bench import bench
from plait._cli.compile import compile
from plait._cli.explain import explain
from plait._cli.run import run
from plait._cli.verify import verify
from plait._compile import passes
from plait._options import GENERATORS, RUNTIMES


def _add_shared_options(parser: ArgumentParser, is_portable: bool) -> None:
    cpu = "generic" if is_portable else "native"
    parser.add_argument("model", metavar="MODEL", type=Path, help="an ONNX, TFLite or .pt2 file")
    parser.add_argument(
        "--shape",
        metavar="NAME=1x3x224x224",
        type=values.named_shape,
        action="append",
        default=[],
        help="the shape of an input that has free dimensions; a word in it names one",
    )
    parser.add_argument(
        "--bound",
        metavar="NAME=MOST",
        type=values.named_bound,
        action="append",
        default=[],
        help="the most that a free dimension can be",
    )
    parser.add_argument(
        "--seed", metavar="N", type=int, help="fixes the sequence of the random operators"
    )
    parser.add_argument(
        "--outputs",
        metavar="NAME[,NAME]",
        type=values.names,
        action="extend",
        help="cut the graph at these tensors",
    )
    parser.add_argument("--signature", metavar="NAME", help="which of a TFLite file's to take")
    parser.add_argument(
        "--integer-io",
        action="store_true",
        help="a quantized model takes and gives its integers, in the place of floats",
    )
    parser.add_argument(
        "--cpu",
        type=str.lower,
        default=cpu,
        help=f"native, generic, {', '.join(_core.chip_names())}, or LLVM's name (default: {cpu})",
    )
    parser.add_argument(
        "--threads",
        metavar="N",
        type=values.positive,
        default=1 if is_portable else None,
        help="default: 1" if is_portable else "default: one for each CPU",
    )
    parser.add_argument(
        "--disable",
        metavar="PASS",
        type=values.names,
        action="extend",
        default=[],
        help=f"leave out a pass: {', '.join(passes())}",
    )
    parser.add_argument("--no-copies", action="store_true", help="fail if a copy would remain")
    parser.add_argument(
        "--accelerator",
        metavar="NAME_OR_FILE.py",
        help=f"call its functions where they match: {', '.join(shipped())}, or a description",
    )
    parser.add_argument(
        "--schedule",
        metavar="FILE",
        type=Path,
        help="schedules by hand, as `explain --print-schedule` prints them",
    )


def _add_memory_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--donate",
        metavar="NAME",
        action="append",
        default=[],
        help="an input that a run may overwrite",
    )
    parser.add_argument(
        "--io-in-arena", action="store_true", help="keep the inputs and outputs in the arena"
    )
    parser.add_argument(
        "--input-by-rows",
        action="store_true",
        help="ask a callback for the image's rows, and never hold them all",
    )
    parser.add_argument(
        "--ram-limit",
        metavar="BYTES",
        type=values.byte_count,
        help="such as 64K: take the fastest plan whose arena fits, or name the smallest that would",
    )


def _add_runtime_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--generator", choices=GENERATORS, help="of the CPU's share of a stub (default: c)"
    )
    parser.add_argument(
        "--device-dtype",
        choices=("float32", "int8", "uint8"),
        help="what the device's buffers hold (default: uint8 for hailo, float32 for sophon)",
    )


def _add_explain_options(parser: ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the report as JSON")
    form.add_argument(
        "--print-schedule",
        action="store_true",
        help="print each kernel's and loop nest's steps instead",
    )
    parser.add_argument(
        "--html",
        metavar="FILE",
        type=Path,
        help="also write a page with the graphs, the loops and the arena",
    )
    parser.add_argument(
        "--target",
        type=str.lower,
        choices=GENERATORS + RUNTIMES,
        help="explain what `compile` writes, with its defaults",
    )
    _add_runtime_options(parser)
    _add_memory_options(parser)
    parser.set_defaults(cpu=None)


def _add_compile_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        type=str.lower,
        choices=GENERATORS + RUNTIMES,
        default="c",
        help="C99 (default), an object file, or a stub that calls a runtime",
    )
    _add_runtime_options(parser)
    parser.add_argument(
        "--weights-file", action="store_true", help="put the weights in a file, mapped at run time"
    )
    parser.add_argument(
        "--self-test",
        action="store_true",
        help="also write a function that runs stored inputs and compares the outputs",
    )
    parser.add_argument("-o", dest="directory", metavar="DIRECTORY", required=True)
    parser.add_argument("--name", default="net", help="of the files, and in C (default: net)")
    _add_memory_options(parser)


def make_parser() -> ArgumentParser:
    # An abbreviation that works today would break when a later option shares its start.
    parser = ArgumentParser(
        prog="plait", description="Compiles ONNX, TFLite and PyTorch models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"plait {_core.version}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)

    def add(command: Callable[[Namespace], None]) -> ArgumentParser:
        subparser = subparsers.add_parser(
            command.__name__, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        subparser.set_defaults(command=command, input=[], state=[], incremental=None)
        _add_shared_options(subparser, is_portable=command is compile)
        # The oracle of `verify` knows only the model.
        if command is not verify:
            preprocess.add_options(subparser)
            subparser.add_argument(
                "--state",
                metavar="INPUT=OUTPUT",
                type=values.pair,
                action="append",
                help="turn the pair into hidden state; * stands for the same text in both",
            )
            subparser.add_argument(
                "--incremental",
                metavar="AXIS[:STEP]",
                type=values.axis_and_step,
                help="take STEP frames of that axis in each run, and keep the window as state",
            )
        return subparser

    commands = {command: add(command) for command in (run, bench, explain, verify)}
    for command in (run, bench, verify):
        commands[command].add_argument(
            "--input",
            metavar="NAME=FILE.npy",
            type=values.named_file,
            action="append",
            help="an input's values, or FILE.npz for several; with none given, all are random",
        )
    commands[run].add_argument("--output", metavar="FILE.npz", type=Path, help="save the outputs")
    commands[bench].add_argument(
        "--profile", action="store_true", help="also time each kernel, against this CPU's limits"
    )
    commands[bench].add_argument(
        "--ablate", action="store_true", help="also time the model without each pass in turn"
    )
    _add_explain_options(commands[explain])
    _add_compile_options(add(compile))
    return parser
