"""A file of rules for each family of operators. Importing one registers its rules."""

from onnx_fuzz.rules import (
    computed,
    constants,
    control_flow,
    elementwise,
    indexing,
    normalization,
    quantized,
    reductions,
    sampling,
    sequences,
    transformers,
    views,
    windows,
)

__all__ = [
    "computed",
    "constants",
    "control_flow",
    "elementwise",
    "indexing",
    "normalization",
    "quantized",
    "reductions",
    "sampling",
    "sequences",
    "transformers",
    "views",
    "windows",
]
