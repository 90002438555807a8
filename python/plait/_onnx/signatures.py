"""The inputs and attributes of ONNX Runtime's own operators, which the onnx package lacks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onnx import AttributeProto


class Absent(NamedTuple):
    """Stands for the default of an attribute that has none."""

    type: int


class Signature(NamedTuple):
    # "?" ends the name of an optional input, and "..." that of one that repeats.
    inputs: str
    # The default of each attribute, which also gives its type.
    attributes: Mapping[str, Any] = {}
    required: tuple[str, ...] = ()
    # Those of the outputs. "T" is the type of the inputs that are floats.
    types: str = "T"


_UNARY = "x x_scale x_zero_point? y_scale y_zero_point?"
_BINARY = "a a_scale a_zero_point? b b_scale b_zero_point? y_scale y_zero_point?"
_WINDOW = {"auto_pad": "NOTSET", "ceil_mode": 0, "kernel_shape": [], "pads": [], "strides": []}
_FLOAT, _FLOATS = Absent(AttributeProto.FLOAT), Absent(AttributeProto.FLOATS)
_INT, _INTS = Absent(AttributeProto.INT), Absent(AttributeProto.INTS)
_HEADS = {"num_heads": _INT, "unidirectional": 0, "scale": 0.0, "mask_filter_value": -10000.0}
_GPU_ONLY = {"do_rotary": 0, "rotary_embedding_dim": 0, "past_present_share_buffer": 0}
_TRANSPOSED = {"alpha": 1.0, "transA": 0, "transB": 0}
_TABLES = "word position segment? gamma beta"
_MICROSOFT = {
    "Attention": Signature(
        "x weights bias? mask_index? past? attention_bias? past_sequence_length?",
        _HEADS | _GPU_ONLY | {"qkv_hidden_sizes": _INTS},
        ("num_heads",),
        "T T",
    ),
    "BiasGelu": Signature("a b"),
    "DequantizeLinear": Signature("x x_scale x_zero_point?", {"axis": 1}),
    "DynamicQuantizeLSTM": Signature(
        "X W R B? sequence_lens? initial_h? initial_c? P? "
        "W_scale W_zero_point R_scale R_zero_point",
        {"direction": "forward", "hidden_size": _INT, "clip": _FLOAT, "input_forget": 0}
        | {"activations": Absent(AttributeProto.STRINGS)}
        | {"activation_alpha": _FLOATS, "activation_beta": _FLOATS},
        (),
        "T T T",
    ),
    "DynamicQuantizeMatMul": Signature("a b b_scale b_zero_point? bias?"),
    "EmbedLayerNormalization": Signature(
        f"input_ids segment_ids? {_TABLES} mask? position_ids?",
        {"epsilon": 1e-12, "mask_index_type": _INT},
        (),
        "T I T",
    ),
    "FastGelu": Signature("x bias?"),
    "FusedConv": Signature(
        "x w b? z?",
        {"auto_pad": "NOTSET", "group": 1, "activation": "", "activation_params": _FLOATS}
        | dict.fromkeys(["dilations", "kernel_shape", "pads", "strides"], _INTS),
    ),
    "FusedGemm": Signature(
        "a b c?",
        _TRANSPOSED
        | {"beta": 1.0, "activation": ""}
        | dict.fromkeys(["activation_alpha", "activation_beta", "activation_gamma"], _FLOAT),
    ),
    "FusedMatMul": Signature("a b", _TRANSPOSED | {"transBatchA": 0, "transBatchB": 0}),
    "Gelu": Signature("x"),
    "GroupQueryAttention": Signature(
        "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? "
        "sin_cache? position_ids? attention_bias? head_sink? k_scale? v_scale? q_norm_weight? "
        "k_norm_weight? query_seqlens?",
        {"num_heads": _INT, "kv_num_heads": _INT, "scale": 0.0, "softcap": 0.0, "causal": 1}
        | {"local_window_size": -1, "do_rotary": 0, "rotary_interleaved": 0, "qk_output": 0}
        | {"smooth_softmax": -1, "sliding_window_cache": 0},
        ("num_heads", "kv_num_heads"),
        "T T T T",
    ),
    "MatMulIntegerToFloat": Signature("a b a_scale b_scale a_zero_point? b_zero_point? bias?"),
    "MatMulNBits": Signature(
        "A B scales zero_points? g_idx? bias?",
        {"K": _INT, "N": _INT, "block_size": _INT, "bits": 4, "accuracy_level": 0},
        ("K", "N", "block_size"),
    ),
    "MultiHeadAttention": Signature(
        "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
        "past_sequence_length? cache_indirection?",
        _HEADS,
        ("num_heads",),
        "T T T T",
    ),
    "QAttention": Signature(
        "x weights bias x_scale weights_scale mask_index? x_zero_point? weights_zero_point? past?",
        _HEADS | _GPU_ONLY,
        ("num_heads",),
        "T T",
    ),
    "QEmbedLayerNormalization": Signature(
        f"input_ids segment_ids? {_TABLES} mask? "
        "word_scale position_scale segment_scale? gamma_scale beta_scale "
        "word_zero_point position_zero_point segment_zero_point? gamma_zero_point beta_zero_point",
        {"epsilon": 1e-12, "mask_index_type": _INT},
        (),
        "T I",
    ),
    "QGemm": Signature(
        "a a_scale a_zero_point b b_scale b_zero_point c? y_scale? y_zero_point?",
        _TRANSPOSED,
    ),
    "QLinearAdd": Signature(_BINARY),
    "QLinearAveragePool": Signature(
        _UNARY, _WINDOW | {"channels_last": 0, "count_include_pad": 0}, ("kernel_shape",)
    ),
    "QLinearConcat": Signature("y_scale y_zero_point inputs...", {"axis": 0}, ("axis",)),
    "QLinearGlobalAveragePool": Signature(_UNARY, {"channels_last": 0}),
    "QLinearLeakyRelu": Signature(_UNARY, {"alpha": 0.01}),
    "QLinearMul": Signature(_BINARY),
    "QLinearSigmoid": Signature(_UNARY),
    "QLinearSoftmax": Signature(_UNARY, {"axis": -1, "opset": 13}, ("opset",)),
    "QuantizeLinear": Signature("x y_scale y_zero_point?", {"axis": 1}),
    "QuickGelu": Signature("x", {"alpha": 1.702}),
    "RotaryEmbedding": Signature(
        "x position_ids cos_cache sin_cache",
        {"interleaved": 0, "num_heads": 0, "rotary_embedding_dim": 0}
        | {"is_packed_batching": 0, "scale": 1.0},
    ),
    "SkipLayerNormalization": Signature(
        "x skip gamma beta? bias?", {"epsilon": 1e-12}, (), "T U U T"
    ),
    "SkipSimplifiedLayerNormalization": Signature(
        "x skip gamma bias?", {"epsilon": 1e-12}, (), "T U U T"
    ),
}
SIGNATURES = {f"com.microsoft.{name}": signature for name, signature in _MICROSOFT.items()} | {
    # ONNX Runtime puts this one in the standard's domain.
    "SimplifiedLayerNormalization": Signature(
        "x scale", {"axis": -1, "epsilon": 1e-5, "stash_type": 1}, (), "T U"
    )
}
