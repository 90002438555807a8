"""Runs one node on another runtime. Alone, it cannot skip the rounding of a float16 operand."""

import functools
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as ort

from onnx_models import open_onnxruntime

NEWEST_IN_ONNXRUNTIME = max(s.since_version for s in ort.get_all_operator_schema() if not s.domain)
_REFERENCE_FIRST = {
    "Col2Im",  # ONNX Runtime is wrong for some padded volumes.
    "ConvInteger",  # ONNX Runtime is wrong for some signed inputs with unsigned weights.
    "DFT",  # ONNX Runtime loses digits where the length is no power of 2.
    "MatMulInteger",  # Without VNNI, ONNX Runtime saturates sums of pairs.
    "Sign",  # ONNX Runtime gives 0 for a NaN of float16.
    "Where",  # ONNX Runtime turns -0 into 0.
}


class Rejected(Exception):
    """The node is invalid, or has no one right answer."""


def declare(name, array):
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, array.shape)


def model_of(graph, opset):
    domains = sorted({node.domain for node in every_node(graph.node)} - {""})
    imports = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in domains)]
    return helper.make_model(graph, ir_version=10, opset_imports=imports)


def every_node(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from every_node(attribute.g.node)


def _alone(node, opset, feeds):
    inputs = [declare(name, array) for name, array in feeds.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    return model_of(helper.make_graph([node], "node", inputs, outputs), opset)


def _on_onnxruntime(node, opset, feeds):
    """None if it lacks the operator, its version or its types."""
    for inner in every_node([node]):
        since = 0 if inner.domain else onnx.defs.get_schema(inner.op_type, opset).since_version
        if since > NEWEST_IN_ONNXRUNTIME or inner.domain == "ai.onnx.preview":
            return None
    try:
        session = open_onnxruntime(_alone(node, min(opset, NEWEST_IN_ONNXRUNTIME), feeds))
    except ort.NotImplemented:
        return None
    return functools.partial(session.run, None)


def _in_float32(node, opset, feeds):
    def narrowed(arrays):
        return {n: x.astype("f") if x.dtype == np.float64 else x for n, x in arrays.items()}

    if all(x.dtype != np.float64 for x in feeds.values()):
        return None
    run = _on_onnxruntime(node, opset, narrowed(feeds))
    return run and (
        lambda arrays: [y.astype("d") if y.dtype.kind == "f" else y for y in run(narrowed(arrays))]
    )


def _on_reference(node, opset, feeds):
    model = _alone(node, opset, feeds)
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    kinds = [value.type.tensor_type.elem_type for value in inferred.graph.output]
    evaluator = ReferenceEvaluator(model)

    def run(arrays):
        if any(attribute.s == b"tf_crop_and_resize" for attribute in node.attribute):
            # It finds positions in the region's type, and float32 blurs those of a long axis.
            arrays = arrays | {node.input[1]: arrays[node.input[1]].astype(np.float64)}
        # It casts some floats to integers that cannot hold them, and then has no answer.
        with np.errstate(invalid="warn"), warnings.catch_warnings():
            warnings.filterwarnings("error", "invalid value encountered in cast")
            results = evaluator.run(None, arrays)
        # NumPy promotes some results beyond the type that the specification gives them.
        return [
            np.asarray(y, helper.tensor_dtype_to_np_dtype(kind))
            for y, kind in zip(results, kinds, strict=True)
        ]

    return run


def runner(node, opset, feeds, *, reference_first=False, float32_suffices=False):
    """A function from arrays like `feeds` to the node's results."""
    onnxruntime.set_default_logger_severity(4)
    if (node.op_type, opset) == ("Clip", 11):
        # The reference ignores an absent bound's default. In 12, ONNX Runtime has doubles too.
        opset = 12
    choices = [_on_onnxruntime, *[_in_float32] * float32_suffices, _on_reference]
    # ONNX Runtime takes no array of a 4-bit type, nor of bfloat16.
    reference_first |= any(x.dtype.name in ("int4", "uint4", "bfloat16") for x in feeds.values())
    if (reference_first and node.domain != "com.microsoft") or node.op_type in _REFERENCE_FIRST:
        choices = [_on_reference]

    def guarded(function, *arguments):
        try:
            with warnings.catch_warnings(action="ignore"):
                return function(*arguments)
        except Exception as error:  # Each runtime refuses in many ways.
            raise Rejected(str(error)) from None

    run = next(filter(None, (guarded(choice, node, opset, feeds) for choice in choices)))
    return functools.partial(guarded, run)
