import time
from argparse import Namespace

import numpy as np

from plait._cli.ablate import ablate
from plait._cli.job import Job
from plait._cli.profile import profile
from plait._cli.terminal import progress_bar, say
from plait._cli.timing import time_block
from plait._formats import format_seconds

_BLOCKS = 10
_BLOCK_SECONDS = 0.1


def bench(arguments: Namespace) -> None:
    """Time a model's compilation and its runs."""
    start = time.perf_counter()
    job = Job(arguments)
    module = job.compile()
    compile_seconds = time.perf_counter() - start

    inputs = job.inputs(module)
    durations = []
    with progress_bar(animated=False) as bar:
        for _ in bar.track(range(_BLOCKS), description="Timing"):
            durations += time_block(lambda: module.run(inputs), _BLOCK_SECONDS)
    fastest, median, slow = np.percentile(durations, [0, 50, 90])

    say(f"compile  {format_seconds(compile_seconds)}")
    say(
        f"run      {format_seconds(median)} median, {format_seconds(fastest)} fastest, "
        f"{format_seconds(slow)} at the 90th percentile, over {len(durations)} runs"
    )
    say(f"threads  {module.threads}")
    if macs := module.report["macs"]:
        say(f"rate     {2 * macs / median / 1e9:.3g} GFLOP/s in convolutions and matrix products")
    if arguments.profile:
        profile(module, inputs)
    if arguments.ablate:
        ablate(job, module, inputs, median)
