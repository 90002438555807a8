"""Writes small TFLite files, and runs them on LiteRT's reference kernels."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


@dataclass(eq=False)
class Tensor:
    """A constant if it has data. `fields` go into the file's table as they are."""

    dtype: str
    shape: tuple = ()
    scale: object = None
    zero_point: object = 0
    data: object = None
    axis: int = 0
    fields: dict = field(default_factory=dict)


def constant(data, dtype, scale=None, zero_point=0, axis=0):
    data = np.asarray(data, dtype)
    return Tensor(dtype, data.shape, scale, zero_point, data, axis)


@dataclass
class Operator:
    code: str
    inputs: list
    output: Tensor
    table: str | None = None
    options: dict = field(default_factory=dict)


def _filled(table, **fields):
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


def _tensor_table(tensor, index, buffers):
    table = schema.TensorT()
    table.name, table.shape = f"t{index}", list(tensor.shape)
    table.type = getattr(schema.TensorType, tensor.dtype.upper())
    if tensor.scale is not None:
        scales = np.atleast_1d(np.float32(tensor.scale))
        table.quantization = _filled(
            schema.QuantizationParametersT(),
            scale=scales,
            zeroPoint=np.broadcast_to(tensor.zero_point, scales.shape).astype(np.int64),
            quantizedDimension=tensor.axis,
        )
    if tensor.data is not None:
        table.buffer = len(buffers)
        data = np.frombuffer(tensor.data.tobytes(), np.uint8)
        buffers.append(_filled(schema.BufferT(), data=data))
    return _filled(table, **tensor.fields)


def model_of(*operators):
    """The schema's object. Tensors are t0, t1... as they appear; the last made is the output."""
    used = (tensor for operator in operators for tensor in (*operator.inputs, operator.output))
    tensors = list(dict.fromkeys(filter(None, used)))
    made = [operator.output for operator in operators]
    buffers = [schema.BufferT()]
    graph = _filled(
        schema.SubGraphT(),
        tensors=[_tensor_table(tensor, i, buffers) for i, tensor in enumerate(tensors)],
        inputs=[i for i, t in enumerate(tensors) if t.data is None and t not in made],
        outputs=[tensors.index(made[-1])],
        operators=[],
    )
    codes = []
    for operator in operators:
        table = _filled(
            schema.OperatorT(),
            opcodeIndex=len(codes),
            inputs=[tensors.index(tensor) if tensor else -1 for tensor in operator.inputs],
            outputs=[tensors.index(operator.output)],
        )
        if operator.table:
            name = f"{operator.table}Options"
            table.builtinOptionsType = getattr(schema.BuiltinOptions, name)
            table.builtinOptions = _filled(getattr(schema, f"{name}T")(), **operator.options)
        graph.operators.append(table)
        code = getattr(schema.BuiltinOperator, operator.code)
        codes.append(
            _filled(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        )
    return _filled(
        schema.ModelT(), version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers
    )


def serialize(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def run_litert(content, inputs):
    """The outputs, for inputs of any shapes that the model allows."""
    interpreter = Interpreter(
        model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    indices = [port["index"] for port in interpreter.get_input_details()]
    for index, array in zip(indices, inputs, strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in zip(indices, inputs, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
