"""The inputs and attributes that each operator takes, and the check that a node fits them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx

from plait._errors import InvalidValueError
from plait._onnx.model import domain_of, operator_of
from plait._onnx.signatures import SIGNATURES, Absent, Signature


class Schema(NamedTuple):
    inputs: list[str]
    defaults: Mapping[str, Any]
    # Inputs and outputs with the same label, such as "T", have one type.
    input_types: list[str]
    output_types: list[str]
    # What an input may be, "tensor" or "sequence". Most are not listed, and are tensors.
    kinds: Mapping[str, set[str]] = {}
    # The last input, if it repeats and none may be left out.
    repeating: tuple[str, ...] = ()


# Exporters write these operators, and runtimes take them, in opsets where the checker does not.
_BEFORE_THE_STANDARD = {"GroupNormalization": range(18, 21), "LayerNormalization": range(17)}
_TAKING_SEQUENCES = {"Identity", "Loop"}
_ATTRIBUTE_TYPES = {
    float: onnx.AttributeProto.FLOAT,
    int: onnx.AttributeProto.INT,
    list: onnx.AttributeProto.INTS,
    str: onnx.AttributeProto.STRING,
}


def value_of(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def checked_schema(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Schema:
    """Checks the numbers of inputs and outputs, and the names and types of attributes."""
    if (signature := SIGNATURES.get(operator_of(node))) is None:
        return _standard_schema(node, opsets)
    inputs, types = signature.inputs.split(), signature.types.split()
    _check_ports(node, inputs, len(types))
    _check_attributes(node, signature)
    defaults = {
        name: value for name, value in signature.attributes.items() if not isinstance(value, Absent)
    }
    return Schema([name.rstrip("?.") for name in inputs], defaults, ["T"], types)


def _standard_schema(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Schema:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    if opsets[""] in (early := _BEFORE_THE_STANDARD.get(node.op_type, range(0))):
        opsets = {**opsets, "": early.stop}
    context.opset_imports = dict(opsets)
    standard = onnx.NodeProto()
    standard.CopyFrom(node)
    standard.domain = domain = domain_of(node)
    # The checker would not find the outer values that a subgraph reads.
    for attribute in standard.attribute:
        if attribute.HasField("g"):
            attribute.g.CopyFrom(onnx.GraphProto(name="emptied"))
    try:
        onnx.checker.check_node(standard, context)
    except (onnx.checker.ValidationError, UnicodeDecodeError) as error:
        raise InvalidValueError(str(error).partition("\n")[0]) from None
    schema = onnx.defs.get_schema(node.op_type, opsets[domain], domain)
    defaults = {
        name: value_of(formal.default_value)
        for name, formal in schema.attributes.items()
        if formal.default_value.type
    }
    takes, gives = ([port.type_str for port in ports] for ports in (schema.inputs, schema.outputs))
    # Of these two, only the standard's text says which input gives the type.
    if node.op_type == "DequantizeLinear":
        is_typed = any(each.name == "output_dtype" and each.i for each in node.attribute)
        gives = gives if is_typed else takes[1:2]
    elif node.op_type == "LinearAttention":
        has_state = any(
            name and label == "S" for name, label in zip(node.input, takes, strict=False)
        )
        gives = gives if has_state else takes[:1]
    kinds = {
        formal.name: {"sequence" if name.startswith("seq") else "tensor" for name in formal.types}
        for formal in schema.inputs
        if node.op_type in _TAKING_SEQUENCES or "Sequence" in node.op_type
    }
    variadic = schema.FormalParameterOption.Variadic
    repeating = tuple(formal.name for formal in schema.inputs if formal.option == variadic)
    names = [formal.name for formal in schema.inputs]
    return Schema(names, defaults, takes, gives, kinds, repeating)


def _check_ports(node: onnx.NodeProto, formals: list[str], most_outputs: int) -> None:
    extra = len(node.input) - len(formals)
    if formals[-1].endswith("..."):
        formals = formals + formals[-1:] * extra
    elif extra > 0:
        raise InvalidValueError(f"it has {len(node.input)} inputs; expected at most {len(formals)}")
    for formal, given in zip(formals, [*node.input, *[""] * -extra], strict=True):
        if not given and not formal.endswith("?"):
            raise InvalidValueError(f"its input {formal.rstrip('.')!r} is missing")
    if not 1 <= len(node.output) <= most_outputs:
        expected = "1" if most_outputs == 1 else f"1 to {most_outputs}"
        raise InvalidValueError(f"it has {len(node.output)} outputs; expected {expected}")


def _check_attributes(node: onnx.NodeProto, signature: Signature) -> None:
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name in signature.required:
        if name not in given:
            raise InvalidValueError(f"its attribute {name!r} is missing")
    for name, kind in given.items():
        if name not in signature.attributes:
            raise InvalidValueError(
                f"it has the attribute {name!r}; expected only {list(signature.attributes)}"
            )
        default = signature.attributes[name]
        expected = default.type if isinstance(default, Absent) else _ATTRIBUTE_TYPES[type(default)]
        if kind != expected:
            names = onnx.AttributeProto.AttributeType.Name
            raise InvalidValueError(f"{name!r} has type {names(kind)}; expected {names(expected)}")
