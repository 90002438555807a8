"""`torch.compile(model, backend="plait")`, which PyTorch finds by its entry point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule

from plait._compile import builder
from plait._errors import InvalidValueError, UnsupportedError
from plait._options import Settings
from plait._torch import require_packages

# The others would change what a graph takes or gives.
_OPTIONS = ("accelerator", "cpu", "disable", "target", "threads")


def backend(
    graph: GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] = {},
) -> Callable[..., Any]:
    """`options` are `plait.compile`'s. Each `mode` is a way to tune Inductor, and means nothing."""
    require_packages()
    from plait._torch_backend.assertions import keep_checks
    from plait._torch_backend.running import Runner, leave_to_pytorch

    if unknown := sorted(options.keys() - _OPTIONS):
        raise InvalidValueError(f"received the options {unknown}, expected some of {_OPTIONS}")
    settings = Settings("llvm", "native", None, [], [], False, None, None)._replace(**options)
    builder(settings)  # It checks them.
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
        leave_to_pytorch("it needs gradients; call the model under torch.no_grad()")
        return graph.forward  # type: ignore[no-any-return]

    def compile_functional(functional: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        about = TracingContext.get().fw_metadata
        weights = {*about.static_input_indices} - {*about.mutated_inp_runtime_indices}
        try:
            return Runner(functional, weights, settings)
        except UnsupportedError as error:
            leave_to_pytorch(error)
            return functional.forward  # type: ignore[no-any-return]

    def with_gradients(part: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        leave_to_pytorch("it needs gradients")
        return part.forward  # type: ignore[no-any-return]

    keep_checks(graph)
    # AOTAutograd applies a graph's changes to its inputs, and leaves us one that makes none.
    compiler = aot_autograd(fw_compiler=with_gradients, inference_compiler=compile_functional)
    return compiler(graph, inputs)  # type: ignore[no-any-return]
