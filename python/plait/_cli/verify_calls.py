"""The part of `plait verify` that holds an accelerator's C against its description."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _core
from plait._accelerator.load import AcceleratorLike
from plait._cli.terminal import say
from plait._comparison import TOLERANCE, relative_error
from plait._dtypes import is_float
from plait._errors import Error
from plait._graph import Graph
from plait._module import Module
from plait._options import make_options


def verify_calls(
    graph: Graph,
    accelerator: AcceleratorLike,
    disable: list[str],
    inputs: Mapping[str, NDArray[Any]],
) -> None:
    """Each meaning is computed from the operands that its call got, so errors do not add up."""
    options = make_options("verify", "llvm", "native", 1, disable, [], False, accelerator, None)
    checks = _core.with_checked_calls(graph._node, options)
    if not any(name.startswith("meant ") for name in checks.outputs()):
        say("The accelerator takes no layer of this model.")
        return
    plain = make_options("verify", "llvm", "native", 1, disable, [], False, None, None)
    results = list(Module(_core.Module(checks, plain)).run(inputs).items())
    for (name, given), (_, meant) in zip(results[::2], results[1::2], strict=True):
        if is_float(meant.dtype):
            differs = not relative_error(given, meant) <= TOLERANCE
        else:
            differs = not np.array_equal(given, meant)
        if not differs:
            continue
        _, primitive, layer = name.split(":", 2)
        distances = np.nan_to_num(abs(given.astype(np.float64) - meant), nan=np.inf)
        worst = tuple(map(int, np.unravel_index(distances.argmax(), meant.shape)))
        raise Error(
            f"the C of the primitive {primitive!r} disagrees with its meaning, first in the layer "
            f"{layer!r}: {np.count_nonzero(given != meant)} of {meant.size} elements differ, and "
            f"at {worst} it gives {given[worst]}, expected {meant[worst]}"
        )
    say(f"The calls for all {len(results) // 2} offloaded layers agree with their meanings.")
