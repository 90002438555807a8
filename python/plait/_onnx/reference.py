"""ONNX Runtime as the oracle: what a model's tensors should hold."""

from collections.abc import Sequence

import numpy as np
import onnx

from plait._comparison import STEP_TOLERANCE, TOLERANCE, Arrays, Link
from plait._dtypes import BFLOAT16
from plait._errors import UnsupportedError
from plait._onnx.model import needed_by, read_model, with_subgraphs
from plait._onnx.ports import declared_input, true_inputs
from plait._onnx.scope import describe
from plait._onnx.widened import without_bfloat16

_GIVING_STEPS = ("DynamicQuantizeLinear", "QGemm", "QLinear", "QuantizeLinear")
_QUANTIZING = ("DynamicQuantize", *_GIVING_STEPS)


def reference_values(model: onnx.ModelProto, inputs: Arrays, names: Sequence[str]) -> Arrays:
    """The named tensors, from ONNX Runtime without its optimizations, which can change results."""
    try:
        import onnxruntime  # It is optional, and slow to import.
    except ImportError:
        raise UnsupportedError("this needs ONNX Runtime: pip install onnxruntime") from None

    model, narrow = without_bfloat16(model)
    inputs = {name: x.astype(np.float32) if name in narrow else x for name, x in inputs.items()}
    nodes, needed = needed_by(model.graph, names)
    graph = onnx.GraphProto(
        name="reference",
        node=nodes,
        input=[value for value in model.graph.input if value.name in needed],
        initializer=[tensor for tensor in model.graph.initializer if tensor.name in needed],
        output=[onnx.ValueInfoProto(name=name) for name in names],
    )
    part = onnx.ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        graph=graph,
        functions=model.functions,
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1  # Each thread of a quantized LSTM has a scale of its own.
    options.log_severity_level = 4  # Its errors arrive as exceptions too.
    try:
        session = onnxruntime.InferenceSession(part.SerializeToString(), options)
        results = session.run(names, {name: inputs[name] for name in inputs if name in needed})
    except Exception as error:  # Its exceptions have no other base.
        raise UnsupportedError(f"ONNX Runtime cannot run this model: {error}") from None
    # A sequence comes as a list.
    arrays = {name: y for name, y in zip(names, results, strict=True) if not isinstance(y, list)}
    return {
        name: y.astype(BFLOAT16) if name in narrow and y.dtype == np.float32 else y
        for name, y in arrays.items()
    }


class OnnxRuntime:
    runtime = "ONNX Runtime"

    def __init__(self, path: str) -> None:
        self._model = read_model(path)

    def links(self, outputs: Sequence[str]) -> list[Link]:
        nodes, needed = needed_by(self._model.graph, outputs)
        return [
            Link(describe(node), node.input, [name for name in node.output if name in needed])
            for node in nodes
        ]

    def values(self, inputs: Arrays, names: Sequence[str]) -> Arrays:
        declared = map(declared_input, true_inputs(self._model.graph).values())
        typed = {x.name: inputs[x.name].astype(x.dtype) for x in declared if x.name in inputs}
        return reference_values(self._model, typed, names)

    def unsettled(self, outputs: Sequence[str]) -> dict[str, float]:
        found: dict[str, float] = {}
        for node in needed_by(self._model.graph, outputs)[0]:
            if node.op_type.startswith(_GIVING_STEPS):
                found |= dict.fromkeys(node.output, TOLERANCE)
            elif node.op_type == "DynamicQuantizeMatMul":  # A last bit of it can make a whole step.
                found.setdefault(node.input[0], TOLERANCE)
            elif any(each.op_type.startswith(_QUANTIZING) for each in with_subgraphs(node)):
                found |= dict.fromkeys(node.output, STEP_TOLERANCE)
        made = {name for link in self.links(outputs) for name in link.outputs}
        return {name: tolerance for name, tolerance in found.items() if name in made}
