"""Changes the batch of an ONNX file that cannot be exported again."""

from pathlib import Path

import onnx
from onnx import numpy_helper


def write_batched(source: Path, destination: Path, batch: int) -> None:
    """The source has a batch of 1, on the first axis of each input and output."""
    model = onnx.load(source)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    for value in (*graph.input, *graph.output):
        if value.name not in constants:
            value.type.tensor_type.shape.dim[0].dim_value = batch
    graph.ClearField("value_info")
    # A traced shape with no -1 has the batch multiplied into its first extent.
    for name in {node.input[1] for node in graph.node if node.op_type == "Reshape"} & {*constants}:
        shape = numpy_helper.to_array(constants[name]).copy()
        if -1 not in shape:
            shape[0] *= batch
            constants[name].CopyFrom(numpy_helper.from_array(shape, constants[name].name))
    onnx.save(model, destination)
