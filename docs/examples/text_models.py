"""Writes encoder.onnx and decoder.onnx: one layer of attention each, with random weights."""

import numpy as np
import onnx

WORDS, WIDTH = 100, 32

ENCODER = """
    <ir_version: 10, opset_import: ["": 23]>
    encoder (int64[batch, length] input_ids) => (float[batch, 32] embedding) {
        x = Gather(words, input_ids)
        q = MatMul(x, wq)
        k = MatMul(x, wk)
        v = MatMul(x, wv)
        mixed = Attention <q_num_heads = 2, kv_num_heads = 2> (q, k, v)
        along = Constant <value_ints = [1]> ()
        embedding = ReduceMean <keepdims = 0> (mixed, along)
    }
"""

DECODER = """
    <ir_version: 10, opset_import: ["": 23]>
    decoder (
        int64[batch, length] input_ids,
        float[batch, 2, past, 16] "past_key_values.0.key",
        float[batch, 2, past, 16] "past_key_values.0.value"
    ) => (
        float[batch, length, 100] logits,
        float[batch, 2, total, 16] "present.0.key",
        float[batch, 2, total, 16] "present.0.value"
    ) {
        x = Gather(words, input_ids)
        q = MatMul(x, wq)
        k = MatMul(x, wk)
        v = MatMul(x, wv)
        mixed, "present.0.key", "present.0.value" =
            Attention <q_num_heads = 2, kv_num_heads = 2, is_causal = 1>
                (q, k, v, "", "past_key_values.0.key", "past_key_values.0.value")
        by_column = Transpose(words)
        logits = MatMul(mixed, by_column)
    }
"""

random = np.random.default_rng(0)
for text in (ENCODER, DECODER):
    model = onnx.parser.parse_model(text)
    for name, rows in {"words": WORDS, "wq": WIDTH, "wk": WIDTH, "wv": WIDTH}.items():
        weights = 0.5 * random.standard_normal((rows, WIDTH), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, f"{model.graph.name}.onnx")
