"""Reads a `torch.export.ExportedProgram`, or the file that one was saved in."""

import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any

import torch
from torch.export import ExportedProgram, default_decompositions
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from plait._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from plait._file_kinds import START_BYTES, other_kind
from plait._importing import blaming_file, opened
from plait._integer_io import unused_name
from plait._torch.arrays import as_array, check_tensor
from plait._torch.source import Buffer, TorchModel
from plait._torch.translate import Example, refuse_effects, refusing, translate

_WHOLE = (
    *("group_norm", "gru", "instance_norm", "linear", "lstm", "matmul", "rms_norm"),
    "scaled_dot_product_attention",
    "one_hot",  # Its decomposition leaves out its check.
)
_EXPORT = "torch.export.export(model, example_inputs)"


def read_program(source: object) -> ExportedProgram:
    if isinstance(source, ExportedProgram):
        return source
    if not isinstance(source, str):
        raise InvalidTypeError(f"received a torch.nn.Module, expected the result of {_EXPORT}")
    with opened(source) as file:
        content = file.read()
    if cause := _why_no_program(content):
        raise InvalidValueError(f"{source!r} is not a saved ExportedProgram: {cause}")
    # The file names PT2E's operators, which PyTorch knows only once this is imported.
    import torch.ao.quantization.fx._decomposed

    with blaming_file(source), refusing("open it"):
        return torch.export.load(io.BytesIO(content))


def _why_no_program(content: bytes) -> str | None:
    try:
        names = zipfile.ZipFile(io.BytesIO(content)).namelist()
    except zipfile.BadZipFile:
        if content.startswith(b"PK"):
            return "it is cut short"
        return other_kind(content[:START_BYTES]) or f"it starts with {content[:8]!r}"
    if any(name.endswith(("archive_format", "exported_program.json")) for name in names):
        return None
    return f"it holds something else, such as weights alone; save the result of {_EXPORT}"


def result_names(program: ExportedProgram) -> list[str]:
    """A name for each leaf of what it returns: the keys of a dict, or "output" and a number."""
    spec = program.call_spec.out_spec
    results = pytree.tree_unflatten([torch.empty(0)] * spec.num_leaves, spec)
    names = []
    for path, _ in pytree.tree_flatten_with_path(results)[0]:
        keys = [astuple(key)[0] for key in path]
        names.append(
            "_".join(map(str, keys if keys and isinstance(keys[0], str) else ["output", *keys]))
        )
    return names


def _example(name: str, value: torch.Tensor) -> Example:
    check_tensor(name, value)
    free = [axis for axis, size in enumerate(value.shape) if isinstance(size, torch.SymInt)]
    shape = [size.node.hint if axis in free else size for axis, size in enumerate(value.shape)]
    return Example(name, shape, value.dtype, free)


def _checker(program: ExportedProgram) -> Callable[..., object]:
    """Asserts all that the program needs of its inputs, so that tracing it finds that again."""
    checker = getattr(program.module(), "_guards_fn", None) if program.range_constraints else None
    return checker or (lambda *_: None)


def _decompositions() -> dict[Any, Callable[..., Any]]:
    """Those that torch.compile applies too, but for the layers that ONNX has whole."""
    table = {x: y for x, y in default_decompositions().items() if _is_composite(x)}
    # Only the form with a message is kept from being removed as dead code.
    assertion = torch.ops.aten._assert_async
    return table | {assertion.default: lambda holds: assertion.msg(holds, "")}


def _is_composite(operator: Any) -> bool:
    name = getattr(operator, "_opname", None)
    return name is not None and name not in _WHOLE and operator._can_decompose()


def model_of(source: object) -> TorchModel:
    original = read_program(source)
    with blaming_file(source):
        with refusing("trace it"):
            check = _checker(original)
            # This turns each change of a tensor into an output.
            program = original.run_decompositions(_decompositions())
        return _translated(program, check)


def _translated(program: ExportedProgram, check: Callable[..., object]) -> TorchModel:
    refuse_effects(program.graph)
    specs, stored = program.graph_signature.input_specs, program.state_dict | program.constants
    values = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    examples: dict[int, Example] = {}
    for index, (spec, value) in enumerate(zip(specs, values, strict=True)):
        name = unused_name(spec.target or spec.arg.name, {x.name for x in examples.values()})
        if isinstance(value, torch.Tensor):
            examples[index] = _example(name, value)
        elif not isinstance(value, bool | int | float | str | None):
            raise UnsupportedError(
                f"its input {name!r} is a {type(value).__name__}; expected a tensor"
            )
    outputs, changed = _outputs(program, [each.name for each in examples.values()])
    given = [index for index, spec in enumerate(specs) if spec.kind == InputKind.USER_INPUT]

    def function(*tensors: torch.Tensor) -> Sequence[Any]:
        arguments = dict(enumerate(values)) | dict(zip(examples, tensors, strict=True))
        check(*(arguments[index] for index in given))
        results = program.graph_module(*arguments.values())
        return [results[index] for index in outputs]

    weights, buffers = {}, {}
    for index, example in examples.items():
        if index not in given:
            array = as_array(stored[target := specs[index].target])
            if target in changed:
                buffers[example.name] = Buffer(changed[target], array.copy())
            else:
                weights[example.name] = array
    translation = translate(function, list(examples.values()), list(outputs.values()))
    return TorchModel(translation, weights, buffers)


def _outputs(
    program: ExportedProgram, inputs: Sequence[str]
) -> tuple[dict[int, str], dict[str, str]]:
    """The name for each place, with the results first, and that of each buffer's next value."""
    specs, nodes = program.graph_signature.output_specs, program.graph.output_node().args[0]
    results = [index for index, spec in enumerate(specs) if spec.kind == OutputKind.USER_OUTPUT]
    wanted = dict(zip(results, result_names(program), strict=True))
    wanted |= {index: f"{spec.target}.next" for index, spec in enumerate(specs) if spec.target}
    names: dict[int, str] = {}
    for index, name in wanted.items():
        if isinstance(nodes[index], torch.fx.Node):
            names[index] = unused_name(name, {*inputs, *names.values()})
    changes = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
    return names, {specs[x].target: name for x, name in names.items() if specs[x].kind in changes}
