"""`plait explain`."""

import json
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from plait import _core
from plait._cli.job import Job
from plait._cli.terminal import note, print_table, progress_bar, say
from plait._files import check_destination, replacing
from plait._formats import PACKING_REASON, format_bytes, format_shape
from plait._graph import Graph
from plait._html.explanation import Explanation
from plait._html.page import render_page
from plait._options import (
    checked_bounds,
    make_options,
    set_device_dtype,
    set_memory,
    set_sizes,
    within,
)

_WIDTH = 120
_NAME_WIDTH = 36


def explain(arguments: Namespace) -> None:
    """Show a model's kernels and what each fused, its copies, and its memory."""
    if arguments.html:
        check_destination(arguments.html, arguments.model)
    _fill_in_defaults(arguments)
    job = Job(arguments)
    with progress_bar() as bar:
        bar.add_task("Compiling", total=None)
        graph = job.graph()
        options = _options(arguments, job, graph)
        if arguments.html:
            inputs, outputs, report, intermediates, schedule = _write_page(
                arguments, graph, options
            )
        else:
            inputs, outputs, report, intermediates, schedule = _core.plan(graph._node, options)
    if arguments.print_schedule:
        print(schedule, end="")
    elif arguments.json:
        print(json.dumps(report, indent=2))
    else:
        ports = [*_ports("input", inputs), *_ports("output", outputs)]
        _print_report(report, intermediates, ports, job)
    if arguments.html:
        note(f"saved the page to {arguments.html}")


def _write_page(arguments: Namespace, graph: Graph, options: _core.Options) -> "_core._Plan":
    explanation = Explanation(graph, options)
    settings = {
        "target": arguments.target,
        "cpu": explanation.cpu,
        "threads": explanation.threads,
        "accelerator": arguments.accelerator and Path(arguments.accelerator).name,
        "schedule": arguments.schedule and arguments.schedule.name,
        "disable": ",".join(arguments.disable) or None,
        "ram-limit": arguments.ram_limit,
    }
    flags = [f"--{key} {value}" for key, value in settings.items() if value is not None]
    flags += [f"--donate {name}" for name in arguments.donate]
    flags += ["--integer-io"] if arguments.integer_io else []
    flags += ["--io-in-arena"] if arguments.io_in_arena else []
    flags += ["--input-by-rows"] if arguments.input_by_rows else []
    flags += ["--incremental {}:{}".format(*arguments.incremental)] if arguments.incremental else []
    with replacing(arguments.html) as file:
        file.write(render_page(explanation, arguments.model.name, flags).encode())
    return explanation.plan


def _print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print_table(headers, rows, _WIDTH)


def _short(name: str) -> str:
    """TFLite joins the names of the layers that it fused with semicolons. JSON has them whole."""
    if len(name) > _NAME_WIDTH:
        name = name.partition(";")[0]
    return name if len(name) <= _NAME_WIDTH else "..." + name[3 - _NAME_WIDTH :]


def _print_report(
    report: dict[str, Any],
    intermediates: "list[_core._Intermediate]",
    ports: list[list[str]],
    job: Job,
) -> None:
    has_device = "near_misses" in report
    columns = 4 if has_device else 3
    _print_table(
        [">#", "kernel", "operators fused", "device"][:columns],
        (
            [number, _short(kernel["name"]), " + ".join(kernel["ops"]), kernel["device"]][:columns]
            for number, kernel in enumerate(report["kernels"], 1)
        ),
    )
    print()
    if intermediates:
        _print_table(
            ["intermediate", "kept as", ">size", "reason"],
            (
                [_short(name), choice, format_bytes(size), reason]
                for name, choice, size, reason in intermediates
            ),
        )
        print()
    if report.get("near_misses"):
        _print_table(
            ["near miss", "primitive" if job.accelerator else "runtime", "reason"],
            (
                [_short(miss["name"]), miss["primitive"], miss["reason"]]
                for miss in report["near_misses"]
            ),
        )
        print()
    if report["copies"]:
        _print_table(
            ["copy", ">size", "reason"],
            (
                [copy["op"], format_bytes(copy["bytes"]), copy["reason"]]
                for copy in report["copies"]
            ),
        )
        print()
    _print_table(["memory", ">size", "holds"], [*ports, *_storage(report)])
    print()
    say(f"kernels        {len(report['kernels'])}")
    say(f"copied         {format_bytes(report['copied_bytes'])}")
    if packed := report["packed_bytes"]:
        say(f"packed         {format_bytes(packed)}, {PACKING_REASON}")
    say(f"multiply-adds  {report['macs']:,}")
    if "ram_bytes" in report:
        say(f"RAM            {format_bytes(report['ram_bytes'])}, and a little stack")
        say(f"flash          about {format_bytes(report['estimated_flash_bytes'])}, with the code")
        cycles = float(f"{report['estimated_cycles']:.2g}")
        say(f"cycles         about {cycles:,.0f}, with no waits for memory")
    if has_device:
        share = report["offloaded_macs"] / max(report["macs"], 1)
        say(f"offloaded      {report['offloaded_macs']:,} ({share:.1%})")
    if moved := report.get("dma_bytes"):
        say(f"DMA            {moved:,} bytes")


def _fill_in_defaults(arguments: Namespace) -> None:
    """An option that only emitted code takes brings in the defaults of `plait compile`."""
    is_emitted = bool(
        arguments.target
        or arguments.io_in_arena
        or arguments.input_by_rows
        or arguments.ram_limit is not None
        or arguments.cpu in _core.chip_names()
    )
    arguments.target = arguments.target or ("c" if is_emitted else "llvm")
    arguments.cpu = arguments.cpu or ("generic" if is_emitted else "native")
    arguments.threads = arguments.threads or (1 if is_emitted else None)


def _options(arguments: Namespace, job: Job, graph: Graph) -> _core.Options:
    options = make_options(
        "explain",
        arguments.target,
        arguments.cpu,
        arguments.threads,
        arguments.disable,
        arguments.donate,
        arguments.no_copies,
        job.accelerator,
        job.schedule,
        arguments.generator,
    )
    set_sizes(options, within(graph._bounds, checked_bounds("--bound", job.bounds)), 0)
    set_device_dtype("explain", options, arguments.device_dtype)
    set_memory(
        "explain", options, arguments.io_in_arena, arguments.ram_limit, arguments.input_by_rows
    )
    return options


def _ports(role: str, ports: "Iterable[_core._Port]") -> Iterator[list[str]]:
    for name, shape, dtype, size in ports:
        amount = "varies" if size is None else format_bytes(size)
        yield [role, amount, f"{_short(name)}: {format_shape(shape)} {dtype}"]


def _storage(report: dict[str, Any]) -> Iterator[list[str]]:
    yield ["weights", format_bytes(report["weight_bytes"]), "constants, as the kernels read them"]
    yield ["arena", format_bytes(report["arena_bytes"]), "every intermediate, and scratch"]
    if state := report.get("state_bytes"):
        yield ["state", format_bytes(state), "what one run leaves for the next"]
