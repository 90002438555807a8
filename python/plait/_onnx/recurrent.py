"""RNN, GRU and LSTM."""

from collections.abc import Callable
from functools import partial

from plait import _ops as ops
from plait._errors import InvalidValueError
from plait._importing import require_rank
from plait._onnx.activations import activation
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor

_ACTIVATION_COUNTS = {"RNN": 1, "GRU": 2, "LSTM": 3}
_REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(node: Node, count: int) -> list[library.Activation]:
    # RNN's default has two, whatever its direction.
    if 0 < len(names := node.attribute("activations", [])) < count:
        raise InvalidValueError(f"'activations' is {names}; expected {count}")
    alphas, betas = (iter(node.attribute(f"activation_{name}", [])) for name in ("alpha", "beta"))
    return [library.Activation(*activation(name, alphas, betas)) for name in names]


def recurrent_layer(
    cell: str,
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    before_product: Callable[[Tensor], Tensor] | None = None,
) -> list[Tensor]:
    is_batch_first, count = node.choice("layout", [0, 1]), _ACTIVATION_COUNTS[cell]
    reversals = _REVERSALS[node.choice("direction", list(_REVERSALS))]
    require_rank(r, 3)
    node.choice("hidden_size", [r.shape[2]])

    def swapped(tensor: Tensor) -> Tensor:
        return library.swap_axes(tensor, 0, 1) if is_batch_first else tensor

    initial = [None if state is None else swapped(state) for state in (initial_h, initial_c)]
    names = ["W", "R", "B", "P", "initial_h", "initial_c"]
    for name, operand in zip(names, [w, r, biases, peepholes, *initial], strict=True):
        if operand is not None and operand.shape[:1] != (len(reversals),):
            raise InvalidValueError(
                f"{name!r} has shape {operand.shape}; expected {len(reversals)} directions"
            )
    functions = _activations(node, count * len(reversals))

    def direction(d: int, is_reversed: bool) -> library.Direction:
        first, second = (None, None) if biases is None else ops.split(biases[d], 2)
        peeps, *states = (None if each is None else each[d] for each in (peepholes, *initial))
        own = functions[d * count :][:count]
        return library.Direction(w[d].T, r[d].T, first, second, peeps, states, own, is_reversed)

    options = library.RecurrentOptions(
        library.Cell.__members__[cell],
        gate_limit=node.attribute("clip"),
        resets_product=bool(node.attribute("linear_before_reset")),
        couples_gates=bool(node.attribute("input_forget")),
        before_product=before_product,
    )
    directions = [direction(*each) for each in enumerate(reversals)]
    y, *finals = library.recurrent(swapped(x), directions, lengths, options)
    return [y.transpose(2, 0, 1, 3) if is_batch_first else y, *map(swapped, finals)]


CONVERTERS: dict[str, Converter] = {
    cell: partial(recurrent_layer, cell) for cell in _ACTIVATION_COUNTS
}
