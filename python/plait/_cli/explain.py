import json
from argparse import Namespace

from plait._cli.job import Job
from plait._cli.terminal import format_bytes, print_table, say


def explain(arguments: Namespace) -> None:
    """Show a model's kernels and what each fused, its copies, and its memory."""
    report = Job(arguments).compile().report
    if arguments.json:
        print(json.dumps(report, indent=2))
        return

    print_table(
        [">#", "kernel", "operators"],
        (
            [number, kernel["name"], " + ".join(kernel["ops"])]
            for number, kernel in enumerate(report["kernels"], 1)
        ),
    )
    if report["copies"]:
        print()
        print_table(
            ["copy", ">size", "reason"],
            (
                [copy["op"], format_bytes(copy["bytes"]), copy["reason"]]
                for copy in report["copies"]
            ),
        )
    print()
    say(f"kernels        {len(report['kernels'])}")
    say(f"copied         {format_bytes(report['copied_bytes'])}")
    say(f"arena          {format_bytes(report['arena_bytes'])}")
    say(f"weights        {format_bytes(report['weight_bytes'])}")
    say(f"multiply-adds  {report['macs']:,}")
