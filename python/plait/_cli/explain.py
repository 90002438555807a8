import json
from argparse import Namespace
from collections.abc import Iterator

import plait
from plait._cli.job import Job
from plait._cli.terminal import format_bytes, format_shape, print_table, say


def explain(arguments: Namespace) -> None:
    """Show a model's kernels and what each fused, its copies, and its memory."""
    module = Job(arguments).compile()
    report = module.report
    if arguments.json:
        print(json.dumps(report, indent=2))
        return

    print_table(
        [">#", "kernel", "operators fused"],
        (
            [number, kernel["name"], " + ".join(kernel["ops"])]
            for number, kernel in enumerate(report["kernels"], 1)
        ),
    )
    print()
    if report["copies"]:
        print_table(
            ["copy", ">size", "reason"],
            (
                [copy["op"], format_bytes(copy["bytes"]), copy["reason"]]
                for copy in report["copies"]
            ),
        )
        print()
    print_table(["memory", ">size", "holds"], _memory(module))
    print()
    say(f"kernels        {len(report['kernels'])}")
    say(f"copied         {format_bytes(report['copied_bytes'])}")
    say(f"multiply-adds  {report['macs']:,}")


def _memory(module: plait.Module) -> Iterator[list[str]]:
    for role, ports in (("input", module.inputs), ("output", module.outputs)):
        for name, shape, dtype, size in ports:
            yield [role, format_bytes(size), f"{name}: {format_shape(shape)} {dtype}"]
    report = module.report
    yield ["weights", format_bytes(report["weight_bytes"]), "constants, as the kernels read them"]
    yield ["arena", format_bytes(report["arena_bytes"]), "every intermediate, and scratch"]
