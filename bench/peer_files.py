"""Gives the peers a model in the form that they run best."""

from pathlib import Path

import onnx


class PeerError(Exception):
    """A peer cannot compile or run a model."""


def with_constant_weights(path: Path) -> bytes:
    """Old exporters list the weights as inputs too, and then a runtime may not fold or pack them.

    Plait takes such weights as constants.
    """
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # Earlier ones must list them.
    serialized: bytes = model.SerializeToString()
    return serialized
