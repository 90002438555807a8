"""`plait verify`."""

from argparse import Namespace
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

import onnx

from plait._cli.job import Job, select_inputs
from plait._cli.terminal import print_table, progress_bar, say
from plait._errors import Error, UnsupportedError
from plait._formats import format_shape
from plait._load import is_tflite
from plait._onnx.model import needed_by, read_model
from plait._onnx.reference import Arrays, reference_values, relative_error
from plait._onnx.scope import describe

TOLERANCE = 1e-4


def verify(arguments: Namespace) -> None:
    """Compare a model's outputs with ONNX Runtime's, and name the first tensor that differs."""
    if is_tflite(arguments.model):
        raise UnsupportedError(
            f"verify compares with ONNX Runtime: received {str(arguments.model)!r}, "
            "expected an ONNX model"
        )
    job = Job(arguments)
    module = job.compile()
    inputs = job.inputs(module)
    outputs = module.run(inputs)
    model = read_model(arguments.model)
    expected = reference_values(model, inputs, list(outputs))
    errors = {name: relative_error(array, expected[name]) for name, array in outputs.items()}
    print_table(
        ["output", "shape", ">relative error", "verdict"],
        (
            [
                name,
                format_shape(outputs[name].shape),
                f"{error:.1e}",
                "differs" if error > TOLERANCE else "agrees",
            ]
            for name, error in errors.items()
        ),
    )
    if max(errors.values()) > TOLERANCE:
        raise Error(_first_difference(job, model, inputs, errors))
    say(f"Every output agrees with ONNX Runtime within {TOLERANCE:.0e}.")


def _first_difference(
    job: Job, model: onnx.ModelProto, inputs: Arrays, output_errors: dict[str, float]
) -> str:
    """Bisects for the shortest run of nodes whose results differ.

    Making every tensor an output would need only one compilation, but would undo the fusion and
    the layouts that may be at fault. A cut leaves those before it as they were.
    """
    nodes, needed = needed_by(model.graph, output_errors)
    makers = {name: node for node in nodes for name in node.output if name in needed}

    def live_after(count: int) -> Sequence[str]:
        later = {name for node in nodes[count:] for name in node.input}.union(output_errors)
        return [name for node in nodes[:count] for name in node.output if name and name in later]

    with progress_bar() as bar:
        task = bar.add_task("Finding the first difference", total=len(nodes).bit_length())
        expected = reference_values(model, inputs, list({*makers, *output_errors}))

        @cache
        def differences(count: int) -> dict[str, float]:
            errors = output_errors
            if count < len(nodes):
                module = job.compile_up_to(live_after(count))
                values = module.run(select_inputs(module, inputs))
                errors = {name: relative_error(values[name], expected[name]) for name in values}
                bar.advance(task)
            return {name: error for name, error in errors.items() if error > TOLERANCE}

        count = bisect_left(range(len(nodes)), True, lo=1, key=lambda n: bool(differences(n)))
        name, error = next(iter(differences(count).items()))
    origin = f", from {describe(makers[name])}" if name in makers else ""
    return (
        f"the first tensor that differs from ONNX Runtime's is {name!r}{origin}: "
        f"its relative error is {error:.1e}, expected at most {TOLERANCE:.0e}"
    )
