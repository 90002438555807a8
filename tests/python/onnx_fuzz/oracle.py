"""The right value of each tensor, node by node, and how far another right answer may be from it.

A sum's error follows from the accuracy rule. Through any other node, an error is carried by running
it again with its operands at the ends of their ranges. If that changes an integer, or a float by
much, the node is near a step and is rejected. QuantizeLinear is the exception, since a layer always
has some result near a half step: those may go either way, and only DequantizeLinear may read them.
"""

import numpy as np
from onnx import helper, numpy_helper

from error_bounds import LOOSEST, RULE, Bounded, NoOneAnswer, flushable, magnitude
from onnx_fuzz import control
from onnx_fuzz.disputes import reject_if_disputed
from onnx_fuzz.rounding import ARITHMETIC, EITHER_ZERO, EXACT, Rounding, rounding_of
from onnx_fuzz.runtimes import Rejected, every_node, runner
from onnx_fuzz.sums import SUMS, site_of
from onnx_fuzz.value import EITHER_SIGN, Value, held_type

# Beyond this, only sums, arithmetic and exact operators have one right answer.
GREATEST_FLOAT = 1e6
# Probes hold only for an error within this much of a tensor's greatest element, or of 1.
LOOSEST_PROBED = 1e-3
# A step of 16 bits is finer than the rule for sums, so the doubt may span a few.
MOST_STEPS = 8
# Rescaling in fixed point rounds to half steps or finer, and then to whole ones.
FIRST_ROUNDING = 0.25
# ONNX Runtime's float32 sum of more terms is no judge.
MOST_SINGLE_TERMS = 256
_LONG_SUMS = {"LogSoftmax", "LpNormalization", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"}
_PRODUCTS = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
# No few probes would find a near tie among many elements.
_RANKING = {"ArgMax", "ArgMin", "Hardmax", "TopK", "MaxPool"}
# How many of their operands may move. The others decide a shape, or have one proper value.
_MOVABLE = {"MelWeightMatrix": 0, "QLinearSoftmax": 2, "Resize": 1, "Upsample": 1}


def attributes_of(node):
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def _moved(x, sign, doubt):
    moved = np.where(doubt > 0, x + sign * doubt, x)
    if x.dtype.kind != "f":
        moved = moved.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return np.asarray(moved, x.dtype)


def _has_unsettled_steps(value):
    return value.array.dtype.kind in "iu" and value.doubt.any()


def _probes(operands, doubts):
    """Operands that are 0 where they may be, all high, all low, each by turns, and scattered."""
    yield operands | {
        name: np.where(np.abs(operands[name]) < doubt, 0, operands[name])
        for name, doubt in doubts.items()
    }
    # A normalization cancels a common move, which is all that chance may give a few elements.
    yield operands | {
        name: _moved(operands[name], np.resize([1, -1], doubt.shape), doubt)
        for name, doubt in doubts.items()
    }
    random = np.random.default_rng(0)
    for even, odd in [(1, 1), (-1, -1), (1, -1), (-1, 1), *[(0, 0)] * 3]:
        moved = dict(operands)
        for position, (name, doubt) in enumerate(doubts.items()):
            sign = (even, odd)[position % 2] or random.choice([-1, 1], doubt.shape)
            moved[name] = _moved(operands[name], sign, doubt)
        yield moved


def _spread(result, others, may_step):
    spread = np.zeros(result.shape)
    for other in others:
        if other.shape != result.shape:
            raise Rejected("a shape is in doubt")
        differs = (other != result) & ~(np.isnan(other) & np.isnan(result))
        if differs.any() and result.dtype.kind != "f" and not may_step:
            raise Rejected("an integer is in doubt")
        spread = np.maximum(spread, np.where(differs, np.abs(other.astype(float) - result), 0))
        if result.dtype.kind == "f":
            is_either_zero = (other == result) & (np.signbit(other) != np.signbit(result))
            spread = spread + is_either_zero * EITHER_SIGN
    return spread


def _reject_if_loose(result, error, loosest):
    if not (error <= loosest * max(magnitude(result).max(initial=0), 1)).all():
        raise Rejected("it is ill-conditioned")


def _own_error(result, spread, rounding):
    """`spread` and the node's own rounding."""
    size, limits = magnitude(result), np.finfo(result.dtype)
    greatest = size.max(initial=0)
    if rounding == EXACT:
        return spread
    if greatest > limits.max / 2:
        raise Rejected("it nearly overflows")
    if rounding.mixes:
        spread, size = np.full(result.shape, spread.max(initial=0)), greatest
    unit = rounding.unit(result.dtype)
    own = min(unit * rounding.relative, RULE) * size + unit * rounding.absolute
    return spread + own + float(limits.tiny)


def _terms(operator, attributes, x, y):
    """How many elements of `x` meet in each of `y`, if the operator reduces."""
    if operator in ("LogSoftmax", "LpNormalization"):
        return x.shape[attributes.get("axis", -1)]
    if operator == "BatchNormalization":  # Only training reaches here, with its statistics.
        return x.size // max(x.shape[1] if x.ndim > 1 else 1, 1)
    reduces = operator.startswith(("Reduce", "Global")) or operator.endswith("Loss")
    return x.size // max(y.size, 1) if reduces else 0


def _reject_near_ties(value):
    gaps = np.diff(np.sort(value.held.astype(float), axis=None))
    if value.doubt.any() and not (gaps > 2 * value.doubt.max()).all():
        raise Rejected("two elements nearly tie")


def _reject_near_equals(a, b):
    """The one value that would make two elements equal lies between the probes."""
    doubt = a.doubt + b.doubt
    if ((doubt > EITHER_SIGN * 2) & (np.abs(a.held.astype(float) - b.held) <= doubt)).any():
        raise Rejected("two elements may or may not be equal")


def _reject_near_wraps(a, b):
    """Where the divisor is small, a remainder may wrap many times between two probes."""
    top, bottom = magnitude(a.held), magnitude(b.held)
    least = np.trunc((top - a.doubt) / (bottom + b.doubt))
    most = np.trunc((top + a.doubt) / (bottom - b.doubt))
    if ((a.doubt + b.doubt > 0) & (least != most)).any():
        raise Rejected("the quotient is in doubt")


class Oracle:
    def __init__(self, opset, reference_first=False, fixed_point=False):
        """With `fixed_point`, a quantized result may have been rounded twice."""
        self.opset = opset
        self.reference_first = reference_first
        self.fixed_point = fixed_point

    def run(self, graph, outer):
        """Every value of the graph, and those of `outer`, which has its inputs."""
        values = dict(outer)
        for tensor in graph.initializer:
            values[tensor.name] = Value.exact(numpy_helper.to_array(tensor))
        for node in graph.node:
            values.update(self.results(node, values))
        return values

    def results(self, node, values):
        read = [name for inner in every_node([node]) for name in inner.input]
        for name in read[node.op_type == "DequantizeLinear" :]:
            if name in values and _has_unsettled_steps(values[name]):
                raise Rejected("an integer is in doubt")
        with np.errstate(all="ignore"):
            if node.op_type in control.REPLAYS:
                results = self._control_flow(node, values)
            else:
                results = self._operator(node, values)
        return dict(zip(filter(None, node.output), results, strict=True))

    def _control_flow(self, node, values):
        """The bodies are replayed for their errors, and the whole node must agree with that."""

        seen = []

        def call(body, arguments):
            names = [value.name for value in body.input]
            inner = self.run(body, values | dict(zip(names, arguments, strict=True)))
            seen.extend(inner[name] for each in body.node for name in each.input if name)
            return [inner[value.name] for value in body.output]

        operands = [values.get(name) for name in node.input]
        results = control.REPLAYS[node.op_type](call, attributes_of(node), operands, self.opset)
        read = {name for inner in every_node([node]) for name in inner.input}
        feeds = {name: value.array for name, value in values.items() if name in read}
        # ONNX Runtime rounds float16 where it enters and leaves a body, so then it is no judge.
        has_halves = any(value.array.dtype == np.float16 for value in seen)
        for value, whole in zip(results, runner(node, self.opset, feeds)(feeds), strict=True):
            if whole.shape != value.array.shape or (not has_halves and value.misses(whole).any()):
                raise Rejected("ONNX Runtime has another result for the whole node")
        return results

    def _runner(self, node, operands, float32_suffices):
        options = {"reference_first": self.reference_first, "float32_suffices": float32_suffices}
        return runner(node, self.opset, operands, **options)

    def _operator(self, node, values):
        operator, attributes = node.op_type, attributes_of(node)
        rounding = rounding_of(operator, attributes)
        held = [values[name].held if name else None for name in node.input]
        is_sum = (
            operator in SUMS and held[0].dtype.kind == "f" and "training_mode" not in attributes
        )
        reject_if_disputed(operator, attributes, held, rounding.mixes and not is_sum)

        # This run decides if the node is valid, and what types and shapes its results have.
        declared = {name: values[name].array for name in node.input if name}
        run = self._runner(node, declared, rounding.single or is_sum)
        likes = run(declared)
        if is_sum:
            return self._sum(node, attributes, values, likes)
        results = self._probed(node, attributes, values, likes, run)
        return [y.rounded() for y in results] if operator in ("Cast", "CastLike") else results

    def _sum(self, node, attributes, values, likes):
        def operand(name):
            if not name or values[name].held.dtype.kind != "f":
                return None
            _, _, held, doubt = values[name]
            x = Bounded(held.astype(float), np.where(np.isfinite(held), doubt, 0))
            # Any factor may turn out to be constant.
            return flushable(x, held.dtype) if node.op_type in _PRODUCTS else x

        held = [values[name].held if name else None for name in node.input]
        site = site_of(node, attributes, self.opset, held, likes[0].shape)
        try:
            pairs = SUMS[node.op_type](site, *map(operand, node.input))
        except NoOneAnswer as reason:
            raise Rejected(str(reason)) from None
        results = []
        for (y, is_exact), like in zip(pairs, likes, strict=False):
            if magnitude(y.value).max(initial=0) > np.finfo(np.float32).max / 2:
                raise Rejected("it nearly overflows")
            error = np.where(np.isfinite(y.value), y.error + EITHER_SIGN, 0)
            _reject_if_loose(y.value, error, LOOSEST)
            results.append(Value.computed(y.value, error, like.dtype, is_exact))
        return results

    def _probed(self, node, attributes, values, likes, run):
        operator, rounding = node.op_type, rounding_of(node.op_type, attributes)
        if operator in _RANKING and (operator != "MaxPool" or len(node.output) > 1):
            _reject_near_ties(values[node.input[0]])
        if operator == "Equal" and node.input[0] != node.input[1]:
            _reject_near_equals(*(values[name] for name in node.input))
        if operator == "Mod":
            _reject_near_wraps(*(values[name] for name in node.input))
        operands = {name: values[name].held for name in node.input if name}
        floats = {name: x for name, x in operands.items() if x.dtype.kind == "f"}
        doubts = {}
        for name, x in floats.items():
            doubt = values[name].doubt
            if name in node.input[: _MOVABLE.get(operator)]:
                doubt = doubt + rounding.operands * rounding.unit(x.dtype) * magnitude(x)
            if doubt.any():
                doubts[name] = doubt
        is_plain = rounding == EXACT
        steps = {
            name: values[name].doubt for name in operands if _has_unsettled_steps(values[name])
        }
        doubts |= steps
        if self.fixed_point and operator == "QuantizeLinear" and node.input[0] in doubts:
            margin = FIRST_ROUNDING * magnitude(operands[node.input[1]]).max(initial=0)
            doubts[node.input[0]] = doubts[node.input[0]] + margin
        # The probes of these cannot reach the value that is rounded.
        is_a_step_off = self.fixed_point and operator.startswith(("QGemm", "QLinear"))
        if doubts and operator in ARITHMETIC:
            rounding = Rounding(relative=8)

        results, terms = likes, 0
        if rounding.mixes and floats:
            terms = _terms(operator, attributes, operands[node.input[0]], likes[0])
        if operator in _LONG_SUMS and terms > MOST_SINGLE_TERMS:
            operands |= {name: x.astype(float) for name, x in floats.items()}
        if any(x.dtype != values[name].array.dtype for name, x in operands.items()):
            run = self._runner(node, operands, rounding.single)
            results = run(operands)
        probes = [run(moved) for moved in _probes(operands, doubts)] if doubts else []
        has_either_zero = operator in EITHER_ZERO and any(
            (np.signbit(x) & (x == 0)).any() for x in floats.values()
        )

        def bounded(y, others, dtype):
            spread = _spread(y, others, operator == "QuantizeLinear")
            if dtype.kind != "f":
                spread = spread + is_a_step_off
                if spread.max(initial=0) > MOST_STEPS:
                    raise Rejected("it is ill-conditioned")
                return Value(y, spread, y, spread)
            sizes = [magnitude(x).max(initial=0) for x in (y, *floats.values())]
            if not is_plain and max(sizes) > GREATEST_FLOAT:
                raise Rejected("it is ill-conditioned")
            # A result of float16 from other types, such as a cast's, comes rounded.
            y = y if y.dtype == np.float16 else y.astype(held_type(dtype))
            error = _own_error(y, spread, rounding.over(terms))
            error = error + (has_either_zero & (y == 0)) * EITHER_SIGN
            _reject_if_loose(y, error, LOOSEST if is_plain or steps else LOOSEST_PROBED)
            return Value.computed(y, error, dtype)

        return [
            bounded(y, [probe[i] for probe in probes], like.dtype)
            for i, (y, like) in enumerate(zip(results, likes, strict=True))
        ]
