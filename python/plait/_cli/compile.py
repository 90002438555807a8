"""`plait compile`."""

from argparse import Namespace

from plait._cli.job import Job
from plait._cli.terminal import progress_bar, say
from plait._emit import emit
from plait._formats import format_bytes


def compile(arguments: Namespace) -> None:
    """Write a model as C, an object file or a runtime's stub, for your own program."""
    job = Job(arguments)
    with progress_bar() as bar:
        bar.add_task("Compiling", total=None)
        paths = emit(
            job.graph(),
            arguments.directory,
            target=arguments.target,
            name=arguments.name,
            cpu=arguments.cpu,
            threads=arguments.threads,
            bounds=job.bounds,
            seed=arguments.seed or 0,
            disable=arguments.disable,
            donate=arguments.donate,
            no_copies=arguments.no_copies,
            accelerator=job.accelerator,
            schedule=job.schedule,
            io_in_arena=arguments.io_in_arena,
            ram_limit=arguments.ram_limit,
            input_by_rows=arguments.input_by_rows,
            self_test=arguments.self_test,
            weights_file=arguments.weights_file,
            generator=arguments.generator,
            device_dtype=arguments.device_dtype,
        )
    for path in paths:
        say(f"wrote {path} ({format_bytes(path.stat().st_size)})")
