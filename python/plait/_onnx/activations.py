"""The activations that other operators name in their attributes."""

from collections.abc import Iterator, Sequence

from plait._errors import InvalidValueError, UnsupportedError

# The library's name for each, and the defaults of its parameters. None means that there is none.
_ACTIVATIONS: dict[str, tuple[str, Sequence[float | None]]] = {
    "affine": ("affine", [None, None]),
    "clip": ("clip", [None, None]),
    "elu": ("elu", [1.0]),
    "hardsigmoid": ("hard_sigmoid", [0.2, 0.5]),
    "hardswish": ("hard_swish", []),
    "leakyrelu": ("leaky_relu", [0.01]),
    "relu": ("relu", []),
    "scaledtanh": ("scaled_tanh", [None, None]),
    "selu": ("selu", [1.67326319217681884765625, 1.05070102214813232421875]),
    "sigmoid": ("sigmoid", []),
    "softplus": ("softplus", []),
    "softsign": ("softsign", []),
    "tanh": ("tanh", []),
    "thresholdedrelu": ("thresholded_relu", [1.0]),
}


def activation(
    name: str, first: Iterator[float], second: Iterator[float]
) -> tuple[str, list[float]]:
    """The function and its parameters, of which it draws as many as it takes."""
    if name.lower() not in _ACTIVATIONS:
        raise UnsupportedError(f"it has the activation {name!r}; expected {list(_ACTIVATIONS)}")
    function, defaults = _ACTIVATIONS[name.lower()]
    drawn = [next(given, other) for given, other in zip((first, second), defaults, strict=False)]
    if None in drawn:
        raise InvalidValueError(f"its activation {name!r} lacks an alpha or a beta")
    return function, [value for value in drawn if value is not None]
