"""The fused kernels that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` infer with."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# How the fused layers say what their mask is of.
_PADDING_MASK = 1


def _heads_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Any value of the mask but zero hides a key, as in PyTorch's kernel."""
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*part).unflatten(-1, (num_head, -1)).transpose(1, 2) for part in parts)
    scores = (q * (embed_dim // num_head) ** -0.5) @ k.mT
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    weights = scores.softmax(-1)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    if not need_weights:
        return result, None
    return result, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return _heads_attention(x, x, x, embed_dim, num_heads, *weights, mask, mask_type=mask_type)[
            0
        ]

    def feed(x: Tensor) -> Tensor:
        inner = (F.gelu if use_gelu else F.relu)(F.linear(x, ffn_weight_1, ffn_bias_1))
        return F.linear(inner, ffn_weight_2, ffn_bias_2)

    for block, *norm in ((attend, norm_weight_1, norm_bias_1), (feed, norm_weight_2, norm_bias_2)):
        if norm_first:
            src = src + block(F.layer_norm(src, (embed_dim,), *norm, eps))
        else:
            src = F.layer_norm(src + block(src), (embed_dim,), *norm, eps)
    return src


SPELLINGS: dict[str, Callable[..., Any]] = {
    "aten._native_multi_head_attention.default": _heads_attention,
    "aten._transformer_encoder_layer_fwd.default": _encoder_layer,
}
