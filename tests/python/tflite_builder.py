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
    """`output` is a list unless there is one. `fields` go into the file's table as they are."""

    code: str
    inputs: list
    output: Tensor | list
    table: str | None = None
    options: dict = field(default_factory=dict)
    fields: dict = field(default_factory=dict)
    intermediates: tuple = ()

    @property
    def outputs(self):
        return self.output if isinstance(self.output, list) else [self.output]

    @property
    def free_inputs(self):
        return [x for x in self.inputs if x and x.data is None and not x.fields.get("isVariable")]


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


def _operator_table(operator, tensors, codes):
    table = _filled(
        schema.OperatorT(),
        opcodeIndex=len(codes),
        inputs=[tensors[tensor] if tensor else -1 for tensor in operator.inputs],
        outputs=[tensors[tensor] for tensor in operator.outputs],
        intermediates=[tensors[tensor] for tensor in operator.intermediates] or None,
        **operator.fields,
    )
    if operator.table:
        name = f"{operator.table}Options"
        table.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        table.builtinOptions = _filled(getattr(schema, f"{name}T")(), **operator.options)
    code = getattr(schema.BuiltinOperator, operator.code, schema.BuiltinOperator.CUSTOM)
    codes.append(
        _filled(
            schema.OperatorCodeT(),
            builtinCode=code,
            version=2 if operator.code == "BROADCAST_TO" else 1,  # It has no first version.
            deprecatedBuiltinCode=min(code, 127),
            customCode=operator.code if code == schema.BuiltinOperator.CUSTOM else None,
        )
    )
    return table


@dataclass
class Subgraph:
    """By default, its inputs are the tensors that nothing defines."""

    operators: list
    outputs: list
    inputs: list | None = None
    signature: tuple | None = None  # Its key, and the names of its inputs and of its outputs.


def _subgraph(graph, buffers, codes):
    operators = graph.operators
    used = (x for node in operators for x in (*node.inputs, *node.outputs, *node.intermediates))
    every = dict.fromkeys(filter(None, (*used, *(graph.inputs or ()))))
    tensors = {tensor: i for i, tensor in enumerate(every)}
    free = {tensor for operator in operators for tensor in operator.free_inputs}
    free -= {tensor for operator in operators for tensor in operator.outputs}
    return _filled(
        schema.SubGraphT(),
        tensors=[_tensor_table(tensor, i, buffers) for tensor, i in tensors.items()],
        inputs=[tensors[x] for x in graph.inputs or filter(free.__contains__, tensors)],
        outputs=[tensors[tensor] for tensor in graph.outputs],
        operators=[_operator_table(operator, tensors, codes) for operator in operators],
    )


def _signature(position, table, key, *names):
    inputs, outputs = (
        [
            _filled(schema.TensorMapT(), name=name, tensorIndex=i)
            for name, i in zip(*pair, strict=True)
        ]
        for pair in zip(names, (table.inputs, table.outputs), strict=True)
    )
    fields = {"signatureKey": key, "subgraphIndex": position, "inputs": inputs, "outputs": outputs}
    return _filled(schema.SignatureDefT(), **fields)


def model_of_subgraphs(*graphs):
    buffers, codes = [schema.BufferT()], []
    tables = [_subgraph(graph, buffers, codes) for graph in graphs]
    signatures = [
        _signature(i, tables[i], *x.signature) for i, x in enumerate(graphs) if x.signature
    ]
    fields = {"operatorCodes": codes, "subgraphs": tables, "buffers": buffers}
    return _filled(schema.ModelT(), version=3, signatureDefs=signatures or None, **fields)


def model_of(*operators, outputs=None, second=()):
    """The schema's object. Tensors are t0, t1... as they appear; the last made are the outputs.

    `second` has the operators of another subgraph.
    """
    first = Subgraph(operators, outputs or operators[-1].outputs)
    return model_of_subgraphs(first, *[Subgraph(second, [])] * bool(second))


def serialize(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def run_litert(content, inputs, optimized=False):
    """The outputs, for inputs of any shapes that the model allows."""
    return stream_litert(content, [inputs], optimized)[0]


def stream_litert(content, frames, optimized=False):
    """The outputs for each list of inputs in turn, with the model's state carried along."""
    kernels = (
        OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        if optimized
        else OpResolverType.BUILTIN_REF
    )
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    indices = [port["index"] for port in interpreter.get_input_details()]
    for index, array in zip(indices, frames[0], strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    results = []
    for inputs in frames:
        for index, array in zip(indices, inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        ports = interpreter.get_output_details()
        results.append([interpreter.get_tensor(port["index"]) for port in ports])
    return results
