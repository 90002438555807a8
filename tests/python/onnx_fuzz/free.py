"""Frees some of a case's dimensions, and finds its results at other sizes.

The option "free" lists extents. Each is a dimension, named for it, wherever an input has it. An
extent of 1 is free only as a first axis, since most others are there to be broadcast.
"""

import contextlib
import random
import warnings

import numpy as np
import onnx

from onnx_fuzz.oracle import Oracle
from onnx_fuzz.runtimes import Rejected, every_node
from onnx_fuzz.value import Value

MOST_ELEMENTS = 40_000


def _name(case, axis, extent):
    is_free = extent in case.options.get("free", ()) and (extent != 1 or axis == 0)
    return f"n{extent}" if is_free else None


def drawn_sizes(case):
    axes = [pair for array in case.feeds.values() for pair in enumerate(array.shape)]
    return {name: extent for axis, extent in axes if (name := _name(case, axis, extent))}


def bounds_of(case):
    return {name: size if size > 6 else size + 3 for name, size in drawn_sizes(case).items()}


def free_model(case):
    """Only the inputs declare their extents."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if name := _name(case, axis, dim.dim_value):
                dim.dim_param = name
    bodies = [each.g for node in every_node(model.graph.node) for each in node.attribute]
    inner = [value for body in bodies for value in (*body.input, *body.output)]
    for value in (*model.graph.output, *inner):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return model


def feeds_at(case, sizes):
    """Cut short or repeated, the values stay where the operators have an answer."""
    feeds = {}
    for key, array in case.feeds.items():
        feeds[key] = array
        for axis, extent in enumerate(array.shape):
            if name := _name(case, axis, extent):
                feeds[key] = feeds[key].take(np.arange(sizes[name]) % extent, axis)
    return feeds


def _values_at(case, sizes):
    inputs = {name: Value.exact(array) for name, array in feeds_at(case, sizes).items()}
    try:
        with warnings.catch_warnings(action="ignore"):
            return Oracle(case.opset).run(free_model(case).graph, inputs)
    except (ValueError, IndexError, ZeroDivisionError) as error:
        raise Rejected("the oracle's own formulas need other sizes") from error


def other_runs(case):
    """Sizes, each with the model's values there, or with None where the oracle has none."""
    if not (bounds := bounds_of(case)):
        return []
    chooser = random.Random(str(bounds))

    def odd():
        return {name: chooser.randrange(3, most + 1, 2) for name, most in bounds.items()}

    every = [odd(), *(odd() | {chooser.choice(list(bounds)): size} for size in (0, 1))]
    every += [dict.fromkeys(bounds, 1), bounds]
    runs = []
    for sizes in {tuple(each.values()): each for each in every}.values():
        try:
            runs.append((sizes, _values_at(case, sizes)))
        except Rejected:
            runs.append((sizes, None))
    return runs


def with_free_dimensions(case, chooser):
    """The rules write many extents into constants, so each is freed only if it can be another."""
    if any(array.size > MOST_ELEMENTS for array in case.feeds.values()):
        return case
    extents = sorted({extent for array in case.feeds.values() for extent in array.shape} - {0})
    for extent in chooser.sample(extents, len(extents)):
        free = [*case.options.get("free", ()), extent]
        freer = case._replace(options=case.options | {"free": free})
        if len(free) <= 3 and f"n{extent}" in (sizes := drawn_sizes(freer)):
            with contextlib.suppress(Rejected):
                _values_at(freer, sizes | {f"n{extent}": extent + 2})
                case = freer
    return case
