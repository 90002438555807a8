"""Brings TFLite's two kinds of variable to one form: a tensor that nodes read and write by name.

h = VAR_HANDLE(); a = READ_VARIABLE(h); ASSIGN_VARIABLE(h, b)
=>  a = READ_VARIABLE(h); h = ASSIGN_VARIABLE(b)

y = LSTM(x, ..., h, c)   =>   y, h, c = LSTM(x, ..., h, c)
"""

from dataclasses import replace

from plait._errors import InvalidValueError
from plait._tflite.model import Model, Operator

# Which of their inputs these operators overwrite.
_UPDATED_INPUTS = {"UNIDIRECTIONAL_SEQUENCE_LSTM": slice(18, 20), "SVDF": slice(4, 5)}
_ACCESSES = {"READ_VARIABLE": (1, 1), "ASSIGN_VARIABLE": (2, 0)}  # How many inputs and outputs.


def with_explicit_variables(model: Model) -> Model:
    tensors, operators = dict(model.tensors), []
    resources: dict[object, str] = {}
    variables: dict[str | None, str] = {}  # By handle. Each has the name of its first one.
    for operator in model.operators:
        if operator.code == "VAR_HANDLE":
            key = tuple(operator.options.get(name) or b"" for name in ("Container", "SharedName"))
            for handle in operator.outputs:
                variables[handle] = resources.setdefault(key, handle)
        elif operator.code in _ACCESSES:
            name, value = _accessed(operator, variables)
            if not tensors[name].is_variable:
                tensors[name] = replace(tensors[value], name=name, is_variable=True)
            if operator.outputs:
                operators.append(replace(operator, inputs=[name]))
            else:
                operators.append(replace(operator, inputs=[value], outputs=[name]))
        elif operator.code != "CALL_ONCE":
            updated = filter(None, operator.inputs[_UPDATED_INPUTS.get(operator.code, slice(0))])
            operators.append(replace(operator, outputs=[*operator.outputs, *updated]))
    inputs = [name for name in model.inputs if not tensors[name].is_variable]
    initializers = list(map(with_explicit_variables, model.initializers))
    return replace(
        model,
        tensors=tensors,
        operators=operators,
        inputs=inputs,
        initializers=initializers,
        resources=resources,
    )


def _accessed(operator: Operator, variables: dict[str | None, str]) -> tuple[str, str]:
    """The variable, and the tensor that is read from it or written to it."""
    if (len(operator.inputs), len(operator.outputs)) == _ACCESSES[operator.code]:
        names = [*operator.inputs, *operator.outputs]
        handle, value = names
        if handle in variables and value is not None:
            return variables[handle], value
    raise InvalidValueError(
        f"{operator.code} node {operator.index} has inputs {operator.inputs} and outputs "
        f"{operator.outputs}; expected the result of an earlier VAR_HANDLE, and a value"
    )
