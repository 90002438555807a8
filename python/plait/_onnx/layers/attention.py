"""Attention, and its rotary embeddings."""

import math
from typing import Any

from plait import _ops as ops
from plait._dim import is_fixed
from plait._errors import InvalidValueError
from plait._importing import require_rank
from plait._internal import folded
from plait._onnx.layers.operands import require_shape
from plait._onnx.model import dtype_of
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor


def _in_heads(node: Node, x: Tensor, attribute: str) -> Tensor:
    """With the axes batch, head, position and feature."""
    heads = node.attribute(attribute, x.shape[1] if x.ndim == 4 else 0)
    if x.ndim == 4:
        require_shape(x, (x.shape[0], heads, *x.shape[2:]))
        return x
    return library.split_heads(x, heads)


def _may_cover(width: Any, count: Any) -> bool:
    """Free lengths are taken to be equal. A run in which they are not has the model specialized."""
    return not is_fixed(width, count) or bool(width >= count)


def _full_mask(node: Node, mask: Tensor, keys: Tensor) -> Tensor:
    is_flags, count = mask.dtype.kind == "b", keys.shape[2]
    mask = mask if is_flags else mask.astype(keys.dtype)
    # From opset 24, a short mask hides the keys beyond it.
    if node.opset < 24 or mask.ndim == 0 or _may_cover(mask.shape[-1], count):
        return mask
    widths = [*[(0, 0)] * (mask.ndim - 1), (0, count - mask.shape[-1])]
    return ops.pad(mask, widths, False if is_flags else -math.inf)


def _reach(node: Node, name: str) -> int | None:
    reach: int = node.attribute(name, -1)
    if reach < -1:
        raise InvalidValueError(f"{name!r} is {reach}; expected -1 or more")
    return None if reach == -1 else reach


def _attention(
    node: Node,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
    lengths: Tensor | None = None,
) -> list[Tensor]:
    require_rank(q, 3, 4)
    require_rank(k, q.ndim)
    require_rank(v, q.ndim)
    queries = _in_heads(node, q, "q_num_heads")
    keys, values = (_in_heads(node, x, "kv_num_heads") for x in (k, v))
    (batch, heads, *_), shared = queries.shape, keys.shape[1]
    require_shape(keys, (batch, values.shape[1], keys.shape[2], queries.shape[3]))
    require_shape(values, (batch, *values.shape[1:]))
    if shared < 1 or heads % shared:
        raise InvalidValueError(f"'kv_num_heads' is {shared}; expected a divisor of {heads} heads")
    past = 0
    if past_keys is not None and past_values is not None and lengths is None:
        keys = ops.concatenate([past_keys, keys], 2)
        values = ops.concatenate([past_values, values], 2)
        past = past_keys.shape[2]
    elif past_keys is not None or past_values is not None:
        raise InvalidValueError(
            "it has 'past_key' or 'past_value'; expected both, and no 'nonpad_kv_seqlen'"
        )

    precision, ahead = node.attribute("softmax_precision"), _reach(node, "right_window_size")
    options = library.AttentionOptions(
        node.attribute("scale"),
        soft_cap=node.attribute("softcap"),
        behind=_reach(node, "left_window_size"),
        ahead=0 if node.attribute("is_causal") else ahead,
        first_position=past,
        has_double_softmax=bool(precision) and dtype_of(precision, "its softmax") == "float64",
    )
    mask = None if mask is None else _full_mask(node, mask, keys)
    y, *steps = library.attention(queries, keys, values.astype(q.dtype), mask, lengths, options)
    step = steps[node.choice("qk_matmul_output_mode", [0, 1, 2, 3])]
    return [library.merge_heads(y) if q.ndim == 3 else y, keys, values, step]


def rotated(node: Node, x: Tensor, heads: int, cosines: Tensor, sines: Tensor) -> Tensor:
    """The angles' axes are batch, position and pair. `heads` counts if `x` has no axis of them."""
    require_rank(x, 3, 4)
    require_rank(cosines, 3)
    split = x if x.ndim == 4 else library.swap_axes(library.split_heads(x, heads), 1, 2)
    require_shape(
        cosines,
        (*cosines.shape[:2], (node.attribute("rotary_embedding_dim") or split.shape[3]) // 2),
    )
    cosines, sines = (ops.expand_dims(each, 1 if x.ndim == 4 else 2) for each in (cosines, sines))
    y = library.rotary_embedding(split, cosines, sines, bool(node.attribute("interleaved")))
    return y.reshape(x.shape)


def _rotary_embedding(
    node: Node, x: Tensor, cosines: Tensor, sines: Tensor, positions: Tensor | None = None
) -> Tensor:
    if positions is not None:
        cosines, sines = (ops.take(table, folded(positions), 0) for table in (cosines, sines))
    return rotated(node, x, node.attribute("num_heads", 0), cosines, sines)


CONVERTERS: dict[str, Converter] = {"Attention": _attention, "RotaryEmbedding": _rotary_embedding}
