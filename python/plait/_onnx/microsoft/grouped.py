"""GroupQueryAttention, which also keeps a language model's cache of keys and values."""

import numpy as np

from plait import _ops as ops
from plait._dim import Length, is_fixed, longer
from plait._errors import InvalidValueError, UnsupportedError
from plait._importing import require_rank
from plait._internal import folded, rename
from plait._onnx.layers.operands import require_shape
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor, as_tensors


def _in_heads(node: Node, query: Tensor, key: Tensor | None, value: Tensor | None) -> list[Tensor]:
    heads, shared = node.attribute("num_heads"), node.attribute("kv_num_heads")
    if shared < 1 or heads % shared:
        raise InvalidValueError(f"'kv_num_heads' is {shared}; expected a divisor of {heads} heads")
    if key is None and value is None:
        packed = library.split_heads(query, heads + 2 * shared)
        return ops.split(packed, [heads, heads + shared], 1)
    if key is None or value is None:
        raise InvalidValueError("it has 'key' or 'value'; expected both or neither")
    q, k, v = map(library.split_heads, (query, key, value), (heads, shared, shared))
    require_shape(k, (q.shape[0], shared, *q.shape[2:]))
    require_shape(v, k.shape)
    return [q, k, v]


def _least_length(node: Node, past: Tensor | None, count: Length, total: Tensor) -> Length:
    """That of the cache. If data decides `total`, a past of a fixed length must have room."""
    (known,) = library.known_values(total)
    if known is not None:
        return known
    if past is None or past.ndim != 4 or is_fixed(past.shape[2]):
        return count
    growth = ops.maximum(total.astype("int64") - past.shape[2], 0)
    held: Length = past.shape[2]
    return held + library.computed_size(f"{node.name}.growth", growth, count)


def _written(past: Tensor | None, new: Tensor, positions: Tensor, length: Length) -> Tensor:
    """A past that is shorter than `length` grows."""
    if past is None:
        past = new[:, :, :0]
    require_rank(past, 4)
    require_shape(past, (*new.shape[:2], past.shape[2], new.shape[3]))
    growth = longer(length - past.shape[2], 0)
    if is_fixed(growth, new.shape[2]) and growth > new.shape[2]:
        raise InvalidValueError(
            f"'total_sequence_length' is {length}; expected at most its {past.shape[2]} past and "
            f"{new.shape[2]} new keys"
        )
    zero = as_tensors("pad", past, 0)[1]
    cache = past if growth == 0 else library.pad_by(past, [0] * 4, [0, 0, growth, 0], zero)
    slots = ops.broadcast_to(positions[:, None, :, None], new.shape)
    return rename(ops.scatter(cache, slots, new, 2), "the room in GroupQueryAttention's past")


def _from_start(positions: Tensor) -> Tensor:
    """A negative one must fail the check of an index, and not count from the end."""
    return folded(ops.where(positions < 0, 1 << 40, positions))


def _attention(
    node: Node,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_keys: Tensor | None,
    past_values: Tensor | None,
    last_positions: Tensor,
    total: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    position_ids: Tensor | None = None,
    bias: Tensor | None = None,
    *others: Tensor | None,
) -> list[Tensor]:
    if any(each is not None for each in others):
        raise UnsupportedError("it has inputs after 'attention_bias'; expected none")
    node.choice("smooth_softmax", [-1, 0])  # Both mean off.
    q, k, v = _in_heads(node, query, key, value)
    (batch, _, count, _), total = q.shape, total.reshape(())
    # Only a first prompt is padded, and on the right.
    lengths = last_positions.reshape(batch, 1).astype("int64") + 1
    positions = _from_start(
        ops.where(lengths < 1, -1, ops.maximum(lengths - count, 0) + ops.arange(count))
    )

    if node.attribute("do_rotary"):
        if cosines is None or sines is None:
            raise InvalidValueError("it has 'do_rotary'; expected 'cos_cache' and 'sin_cache' too")
        turns = positions
        if position_ids is not None:
            from_first = position_ids.reshape(-1)[0] + ops.arange(count)
            turns = _from_start(ops.where(total == count, from_first, position_ids))
        angles = [ops.take(table, turns, 0)[:, None] for table in (cosines, sines)]
        is_interleaved = bool(node.attribute("rotary_interleaved"))
        q, k = (library.rotary_embedding(x, angles[0], angles[1], is_interleaved) for x in (q, k))
    node.ignore("rotary_interleaved")
    length = _least_length(node, past_keys, count, total)
    k, v = _written(past_keys, k, positions, length), _written(past_values, v, positions, length)

    slots = ops.arange(k.shape[2])
    is_live, distance = slots < lengths, positions[:, :, None] - slots
    mask: Tensor = is_live[:, None] & (distance >= 0)
    if (window := node.attribute("local_window_size")) >= 0:
        mask &= distance < window
    mask = mask[:, None]
    if bias is not None:
        require_rank(bias, 4)
        # A bias that is too short for the keys in use fails this index.
        mask &= ops.take(np.ones(bias.shape[3], bool), lengths - 1, 0)[:, :, None, None]
        bias = ops.pad(bias, [(0, 0)] * 3 + [(0, max(slots.size - bias.shape[3], 0))])
        mask = ops.where(mask, bias, float("-inf"))
    # The rest of a cache may hold anything, and a weight of 0 would not cancel a NaN.
    keys, values = (ops.where(is_live[:, None, :, None], x, 0) for x in (k, v))
    options = library.AttentionOptions(
        node.attribute("scale") or None,
        soft_cap=node.attribute("softcap"),
        # The mask implies this much, which lets the products skip it.
        ahead=0,
        first_position=slots.size - count,
    )
    y = library.merge_heads(library.attention(q, keys, values, mask, None, options)[0])
    # A result is renamed, which would make a second cache unless it is a view.
    return [y, *(x.reshape(x.size).reshape(x.shape) for x in (k, v))]


CONVERTERS: dict[str, Converter] = {"GroupQueryAttention": _attention}
