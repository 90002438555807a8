"""From a model over a window of time to a step with hidden state."""

from __future__ import annotations

import numpy as np

from plait import _arguments as check
from plait import _core
from plait._graph import Graph, Variable, with_state
from plait._load import Source
from plait._options import as_graph
from plait._tensor import Tensor

_OP = "incremental"


def incremental(model: Graph | Source, axis: int, step: int = 1) -> Graph:
    """`model`, with an input that is `step` frames long on `axis`, and hidden state for the rest.

    Once a window has been fed, each run gives what `model` gives for the latest window. An output
    that keeps the axis gives its next frames, and `Graph.delays` says how late. If padding or a
    layer that mixes all of time prevents that, the error names the layer.

    Args:
        model: A `Graph`, or anything that `plait.load` takes, with fixed shapes.
        axis: The time axis of its first input, and of each other one of that rank and length.
        step: How many frames each run takes.
    """
    graph = as_graph(_OP, model, None, {})
    inputs, outputs, fills = _core.incremental(
        graph._node, check.integer(_OP, "axis", axis), check.integer(_OP, "step", step)
    )
    sources, results = list(map(Tensor, inputs)), list(map(Tensor, outputs))
    given, shown = len(graph.inputs), len(graph.outputs)
    state = [
        Variable(current, following, np.full(current.shape, fill, current.dtype))
        for current, following, fill in zip(sources[given:], results[shown:], fills, strict=True)
    ]
    named = dict(zip(graph.outputs, results, strict=False))
    return with_state(Graph(sources[:given], named), state)
