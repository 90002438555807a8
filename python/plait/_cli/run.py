import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._cli.job import Job
from plait._cli.terminal import print_table, say
from plait._comparison import Arrays
from plait._files import check_destination, replacing
from plait._formats import format_shape


def run(arguments: Namespace) -> None:
    """Compile a model, run it once, and summarize or save its outputs."""
    if arguments.output:
        check_destination(arguments.output, arguments.model)
    job = Job(arguments)
    module = job.compile()
    outputs = module.run(job.inputs(module))
    if arguments.output:
        _save(arguments.output, outputs)
    print_table(
        ["output", "shape", "type", ">min", ">mean", ">max"],
        (
            [name, format_shape(array.shape), array.dtype, *_summary(array)]
            for name, array in outputs.items()
        ),
    )
    if arguments.output:
        say(f"Saved to {arguments.output}")


def _summary(array: NDArray[Any]) -> list[str]:
    if array.size == 0:
        return ["-"] * 3
    with np.errstate(invalid="ignore", over="ignore"):
        return [f"{value:.6g}" for value in (array.min(), array.mean(dtype=float), array.max())]


def _save(path: Path, arrays: Arrays) -> None:
    """np.savez would take some names for its own options."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
