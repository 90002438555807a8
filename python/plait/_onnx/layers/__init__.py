"""A network's layers."""

from plait._onnx.layers import (
    attention,
    convolution,
    normalization,
    pooling,
    products,
    resize,
    sampling,
    signal,
)

CONVERTERS = {
    name: converter
    for family in (
        attention, convolution, normalization, pooling, products, resize, sampling, signal,
    )
    for name, converter in family.CONVERTERS.items()
}  # fmt: skip
