"""`plait verify`."""

import os
from argparse import Namespace
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._cli.in_integers import InIntegers
from plait._cli.job import Job, select_inputs
from plait._cli.terminal import print_table, progress_bar, say
from plait._cli.verify_calls import verify_calls
from plait._comparison import TOLERANCE, Arrays, Reference, relative_error
from plait._dtypes import is_float
from plait._errors import Error
from plait._formats import format_shape
from plait._load import is_pytorch, is_tflite


def _reference(path: str, signature: str | None) -> Reference:
    """Importing onnx or tflite would slow the start of every command."""
    if is_tflite(path):
        from plait._tflite.reference import LiteRT

        return LiteRT(path, signature)
    if is_pytorch(path):
        from plait._torch.reference import PyTorch

        return PyTorch(path)
    from plait._onnx.reference import OnnxRuntime

    return OnnxRuntime(path)


def verify(arguments: Namespace) -> None:
    """Compare a model with its format's own runtime, and name the first tensor that differs."""
    job = Job(arguments)
    module = job.compile()
    inputs = job.inputs(module)
    if job.accelerator:
        verify_calls(job.graph(), job.accelerator, job.disabled, inputs)
    outputs = module.run(inputs)
    reference = _reference(os.fsdecode(arguments.model), arguments.signature)
    if job.steps:
        reference = InIntegers(reference, job.steps, outputs)
    expected = reference.values(inputs, list(outputs))
    errors = {name: relative_error(array, expected[name]) for name, array in outputs.items()}
    difference = None
    if max(errors.values()) > TOLERANCE:
        difference = _Search(job, reference, inputs, errors).first_difference()
    verdict = "differs" if difference else "differs by rounding"
    print_table(
        ["output", "shape", ">relative error", "verdict"],
        (
            [
                name,
                format_shape(array.shape),
                _distance(array, expected[name]),
                verdict if errors[name] > TOLERANCE else "agrees",
            ]
            for name, array in outputs.items()
        ),
    )
    if difference:
        raise Error(difference)
    if max(errors.values()) > TOLERANCE:
        say(
            f"Some layers round to a neighbour of {reference.runtime}'s step. Given its values "
            "there, every output agrees."
        )
    else:
        say(f"Every output agrees with {reference.runtime} within {TOLERANCE:.0e}.")


def _steps(actual: NDArray[Any], expected: NDArray[Any]) -> float | None:
    """The greatest difference, if they are integers of one type and shape."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype) or is_float(actual.dtype):
        return None
    return float(np.abs(actual.astype(float) - expected).max(initial=0))


def _distance(actual: NDArray[Any], expected: NDArray[Any]) -> str:
    steps = _steps(actual, expected)
    return f"{steps:.0f} off" if steps else f"{relative_error(actual, expected):.1e}"


class _Search:
    """Bisects for the shortest run of nodes whose results differ.

    Making every tensor an output would need only one compilation, but would undo the fusion and
    the layouts that may be at fault. A cut leaves those before it as they were. Only an unsettled
    tensor is always cut: it may be a step off, and its readers get the reference's values.
    """

    def __init__(
        self, job: Job, reference: Reference, inputs: Arrays, errors: dict[str, float]
    ) -> None:
        self._job, self._runtime, self._inputs = job, reference.runtime, inputs
        self._outputs = list(errors)
        self._links = reference.links(self._outputs)
        self._makers = {name: link for link in self._links for name in link.outputs}
        self._expected = reference.values(inputs, list({*self._makers, *errors}))
        unsettled = reference.unsettled(self._outputs)
        self._pinned = {name: most for name, most in unsettled.items() if name in self._expected}
        self._at_the_end = {name: error for name, error in errors.items() if error > TOLERANCE}

    def _live_after(self, count: int) -> Sequence[str]:
        later = {name for link in self._links[count:] for name in link.inputs}.union(self._outputs)
        later &= self._expected.keys()
        return [name for link in self._links[:count] for name in link.outputs if name in later]

    def _differences(self, count: int) -> dict[str, float]:
        # The first compilation had options that a cut one lacks, and they may be at fault.
        if count == len(self._links) and not self._pinned:
            return self._at_the_end
        if not (live := self._live_after(count)):
            return {}
        module = self._job.compile_up_to(live, list(self._pinned))
        values = module.run(select_inputs(module, {**self._expected, **self._inputs}))
        errors = {
            name: relative_error(value, self._expected[name])
            for name, value in values.items()
            if name not in self._pinned or _steps(value, self._expected[name]) not in (0, 1)
        }
        return {name: error for name, error in errors.items() if error > self._tolerance(name)}

    def _tolerance(self, name: str) -> float:
        return self._pinned.get(name, TOLERANCE)

    def first_difference(self) -> str | None:
        total = len(self._links)
        with progress_bar() as bar:
            task = bar.add_task("Finding the first difference", total=total.bit_length() + 1)

            @cache
            def differences(count: int) -> dict[str, float]:
                bar.advance(task)
                return self._differences(count)

            if not differences(total):
                return None
            count = bisect_left(range(total), True, lo=1, key=lambda n: bool(differences(n)))
            name, error = next(iter(differences(min(count, total)).items()))
        origin = f", from {self._makers[name].description}" if name in self._makers else ""
        return (
            f"the first tensor that differs from {self._runtime}'s is {name!r}{origin}: "
            f"its relative error is {error:.1e}, expected at most {self._tolerance(name):.0e}"
        )
