"""The attention and embedding operators that ONNX Runtime's transformer optimizer writes."""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from plait import _ops as ops
from plait._errors import InvalidValueError, UnsupportedError
from plait._importing import require_rank
from plait._internal import folded
from plait._onnx.layers.attention import rotated
from plait._onnx.layers.operands import require_shape
from plait._onnx.microsoft.fused import matmul_to_float, plus
from plait._onnx.node import Converter, Node
from plait._onnx.quantization import dequantize
from plait._ops import library
from plait._tensor import Tensor


def _seen(mask: Tensor, batch: int, count: int, keys: int) -> Tensor | None:
    """Which keys each query sees, with the axes batch, query and key."""
    if mask.ndim == 1 and mask.size in (batch, 2 * batch):
        # Where the keys of each sequence end, and perhaps then where they start.
        positions, bounds = ops.arange(keys, dtype=mask.dtype), mask[:, None, None]
        is_seen = positions < bounds[:batch]
        return is_seen if mask.size == batch else is_seen & (positions >= bounds[batch:])
    if mask.shape in ((batch, keys), (batch, count, keys)):
        return (mask[:, None] if mask.ndim == 2 else mask) > 0
    if mask.shape in ((1, 1), (batch, 1)):  # It adds the same to every score.
        return None
    raise UnsupportedError(
        f"its mask has shape {mask.shape}; expected {(batch,)}, {(2 * batch,)}, {(batch, keys)} "
        f"or {(batch, count, keys)}"
    )


def _attend(
    node: Node, q: Tensor, k: Tensor, v: Tensor, past: int, mask: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The result and the logits. A masked key only has its score lowered."""
    (batch, heads, count, _), lowered = q.shape, node.attribute("mask_filter_value")
    require_shape(k, (batch, heads, *k.shape[2:]))
    require_shape(v, (batch, heads, *v.shape[2:]))
    if mask is not None and (is_seen := _seen(mask, batch, count, k.shape[2])) is not None:
        bias = plus(ops.where(is_seen, np.zeros((), q.dtype), lowered)[:, None], bias)
    # A single query sees every key, which makes a difference only if some come after it.
    is_causal = node.attribute("unidirectional") and (k.shape[2] == past + count or count > 1)
    options = library.AttentionOptions(
        node.attribute("scale") or None, ahead=0 if is_causal else None, first_position=past
    )
    y, _, _, logits, _ = library.attention(q, k, v, bias, None, options)
    return library.merge_heads(y), logits


def _refuse_shared_buffer(*inputs: Tensor | None) -> None:
    if any(each is not None for each in inputs):
        raise UnsupportedError("its past is a buffer to write in; expected one of just that length")


def _self_attention(
    node: Node, projected: Tensor, mask: Tensor | None, past: Tensor | None, bias: Tensor | None
) -> list[Tensor | None]:
    require_rank(projected, 3)
    sizes = node.ints("qkv_hidden_sizes", 3, projected.shape[2] // 3)
    if min(sizes) < 1 or sum(sizes) != projected.shape[2]:
        raise InvalidValueError(f"its parts have {sizes} features; expected {projected.shape[2]}")
    parts = ops.split(projected, list(accumulate(sizes[:2])), 2)
    q, k, v = (library.split_heads(part, node.attribute("num_heads")) for part in parts)
    if past is not None:
        require_rank(past, 5)
        require_shape(past, (2, *past.shape[1:]))
        k, v = ops.concatenate([past[0], k], 2), ops.concatenate([past[1], v], 2)
    y, _ = _attend(node, q, k, v, k.shape[2] - q.shape[2], mask, bias)
    return [y, ops.stack([k, v]) if k.shape == v.shape else None]


def _attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_length: Tensor | None = None,
) -> list[Tensor | None]:
    _refuse_shared_buffer(past_length)
    return _self_attention(node, plus(x @ weights, bias), mask, past, score_bias)


def _quantized_attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weights_scale: Tensor,
    mask: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weights_zero_point: Tensor | None = None,
    past: Tensor | None = None,
) -> list[Tensor | None]:
    projected = matmul_to_float(
        x, weights, x_scale, weights_scale, x_zero_point, weights_zero_point, bias
    )
    return _self_attention(node, projected, mask, past, None)


def _unpacked(query: Tensor, key: Tensor | None, value: Tensor | None) -> list[Tensor]:
    """The last operand may hold the later ones, as (batch, position, head, operand, feature)."""
    *plain, last = (x for x in (query, key, value) if x is not None)
    if len(plain) == 2:
        return [*plain, last]
    require_rank(last, 5)
    require_shape(last, (*last.shape[:3], 3 - len(plain), last.shape[4]))
    merged = (*last.shape[:2], last.shape[2] * last.shape[4])
    return [*plain, *(last[:, :, :, i].reshape(merged) for i in range(last.shape[3]))]


def _multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
    *shared: Tensor | None,
) -> list[Tensor]:
    _refuse_shared_buffer(*shared)
    operands, heads = _unpacked(query, key, value), node.attribute("num_heads")
    require_rank(operands[0], 3)
    size = operands[0].shape[2]
    biases = [None] * 3 if bias is None else ops.split(bias, [size, 2 * size])
    # Keys and values that are in heads already come from an earlier call, with their biases.
    q, k, v = (
        x if x.ndim == 4 else library.split_heads(plus(x, own), heads)
        for x, own in zip(operands, biases, strict=True)
    )
    past = 0
    if past_keys is not None and past_values is not None:
        k, v = ops.concatenate([past_keys, k], 2), ops.concatenate([past_values, v], 2)
        past = past_keys.shape[2]
    elif past_keys is not None or past_values is not None:
        raise InvalidValueError("it has 'past_key' or 'past_value'; expected both or neither")
    y, logits = _attend(node, q, k, v, past, mask, score_bias)
    return [y, k, v, logits]


def _rotary_embedding(
    node: Node, x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor
) -> Tensor:
    require_rank(x, 3, 4)
    require_rank(cosines, 2)
    node.ignore("is_packed_batching")  # It only waives a check of the tables' length.
    if positions.ndim < 2 and positions.size == 1:  # That of the first.
        positions = ops.arange(x.shape[-2], dtype=positions.dtype)[None] + positions
    heads = node.attribute("num_heads") or x.shape[-1] // max(2 * cosines.shape[1], 1)
    cosines, sines = (ops.take(table, folded(positions), 0) for table in (cosines, sines))
    return rotated(node, x, heads, cosines, sines)


def _embedded(
    node: Node,
    real: Callable[[int, Tensor], Tensor],
    ids: Tensor,
    segments: Tensor | None,
    words: Tensor,
    places: Tensor,
    kinds: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
) -> list[Tensor]:
    """`real` gives the values that entries stand for, of the parameter at a position."""
    node.ignore("mask_index_type")  # It says only whether the lengths are an output.
    require_rank(ids, 2)
    if (segments is None) != (kinds is None):
        raise InvalidValueError(
            "it has 'segment_ids' or their embeddings; expected both or neither"
        )
    if positions is None:
        positions = ops.arange(ids.shape[1])[None]
    total = real(0, ops.take(words, ids, 0)) + real(1, ops.take(places, folded(positions), 0))
    if segments is not None and kinds is not None:
        total += real(2, ops.take(kinds, segments, 0))
    y = ops.layer_norm(total, real(3, scale), real(4, shift), epsilon=node.attribute("epsilon"))
    if mask is None:
        return [y, ops.broadcast_to(np.int32(0), ids.shape[:1]), total]
    require_shape(mask, ids.shape)
    return [y, (mask == 1).astype("int32").sum(1), total]


def _quantized_embedding(node: Node, *inputs: Tensor) -> list[Tensor]:
    scales, zero_points = inputs[8:13], inputs[13:]

    def real(position: int, entries: Tensor) -> Tensor:
        if scales[position] is None:
            raise InvalidValueError("its input 'segment_scale' is missing")
        return dequantize(entries, scales[position], zero_points[position])

    return _embedded(node, real, *inputs[:8])


CONVERTERS: dict[str, Converter] = {
    "Attention": _attention,
    "EmbedLayerNormalization": lambda node, *inputs: _embedded(node, lambda _, x: x, *inputs),
    "MultiHeadAttention": _multi_head_attention,
    "QAttention": _quantized_attention,
    "QEmbedLayerNormalization": _quantized_embedding,
    "RotaryEmbedding": _rotary_embedding,
}
