"""Normalization."""

from onnx_fuzz.rules.registry import rule
from onnx_fuzz.rules.windows import image


def _epsilon(g):
    return g.maybe(g.choice([1e-3, 0.1]))


@rule("BatchNormalization", 4)
def _batch_norm(g, op):
    x = g.pick(op, range(2, 6), lambda x: x.size)
    parameters = [g.operand(x.shape[1:2], x.dtype, 0.9) for _ in range(3)]
    variance = g.given(g.uniform_array(x.shape[1:2], 0.3, 2, x.dtype), 0.9)
    if g.opset >= 14 and g.chance(0.1):
        return g.add(
            op, x, *parameters, variance, outputs=3, training_mode=1, momentum=g.maybe(0.5)
        )
    return g.add(op, x, *parameters, variance, epsilon=_epsilon(g))


@rule("GroupNormalization InstanceNormalization")
def _by_channel(g, op):
    x = image(g, op)
    groups = g.choice([n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0])
    count = groups if op == "GroupNormalization" and g.opset < 21 else x.shape[1]
    scale, bias = (g.operand((count,), x.dtype) for _ in "sb")
    return g.add(op, x, scale, bias, num_groups=groups, epsilon=_epsilon(g))


@rule("LayerNormalization RMSNormalization", 3)
def _layer_norm(g, op):
    x = g.pick(op, range(1, 6), lambda x: x.size)
    axis = g.choice([-1, g.axis(x.ndim)])
    is_layer = op == "LayerNormalization"
    parameters = [g.operand(x.shape[axis:], x.dtype) for _ in range(g.randint(1, 1 + is_layer))]
    outputs = g.choice([1, 1, 3]) if is_layer else 1
    return g.add(op, x, *parameters, outputs=outputs, axis=axis, epsilon=_epsilon(g))


@rule("SkipLayerNormalization", domain="com.microsoft")
def _skip_layer_norm(g, op):
    x = g.pick(op, [2, 3], lambda x: x.size)
    parameters = [g.operand(x.shape[-1:], x.dtype) for _ in range(g.randint(1, 3))]
    return g.add(op, x, g.operand(x.shape, x.dtype), *parameters, epsilon=_epsilon(g))


@rule("LpNormalization")
def _lp_normalization(g, op):
    x = g.pick(op, range(1, 6), lambda x: x.size)
    return g.add(op, x, axis=g.maybe(g.axis(x.ndim)), p=g.maybe(1))


@rule("MeanVarianceNormalization")
def _mean_variance(g, op):
    x = image(g, op)
    return g.add(op, x, axes=sorted(g.sample(range(x.ndim), g.randint(2, x.ndim))))


@rule("LRN")
def _local_response(g, op):
    settings = {"alpha": g.maybe(0.2), "beta": g.maybe(0.5), "bias": g.maybe(2.0)}
    return g.add(op, image(g, op, [4]), size=g.choice([1, 3, 5]), **settings)
