"""The right value of each tensor, node by node, and how far another right answer may be from it.

An error is carried through a node by running it again with its operands at the ends of their
ranges. If that changes an integer, or a float by much, the node is near a step and is rejected.
"""

from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from onnx_fuzz import control
from onnx_fuzz.disputes import reject_if_disputed
from onnx_fuzz.rounding import ARITHMETIC, EITHER_ZERO, EXACT, Rounding, rounding_of
from onnx_fuzz.runtimes import Rejected, every_node, runner

MOST_ELEMENTS = 40_000
GREATEST_FLOAT = 1e6
# No tolerance is ever more than this much of a tensor's greatest element, or of 1.
LOOSEST = {np.dtype("float16"): 3e-2, np.dtype("float32"): 1e-3, np.dtype("float64"): 1e-3}
# No few probes would find a near tie among many elements.
_RANKING = {"ArgMax", "ArgMin", "Hardmax", "TopK", "MaxPool"}
# How many of their operands may move. The others decide a shape, or have one proper value.
_MOVABLE = {"MelWeightMatrix": 0, "QLinearSoftmax": 2, "Resize": 1, "Upsample": 1}


class Value(NamedTuple):
    array: np.ndarray
    error: np.ndarray  # For each element. Where it is 0, even the sign of a zero is known.

    @classmethod
    def exact(cls, array):
        return cls(array, np.zeros(array.shape))

    def misses(self, actual):
        """Which elements of `actual` are wrong."""
        wanted = self.array
        if wanted.dtype.kind != "f":
            return actual != wanted
        with np.errstate(invalid="ignore"):
            near = (self.error > 0) & (np.abs(actual.astype(float) - wanted) <= self.error)
        same = (actual == wanted) & (np.signbit(actual) == np.signbit(wanted))
        return ~(near | same | (np.isnan(actual) & np.isnan(wanted)))


def attributes_of(node):
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def _magnitude(array):
    return np.where(np.isfinite(array), np.abs(array.astype(float)), 0)


def _moved(x, sign, doubt):
    return np.where(doubt > 0, x + sign * doubt, x).astype(x.dtype)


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


def _spread(result, others):
    spread = np.zeros(result.shape)
    for other in others:
        if other.shape != result.shape:
            raise Rejected("a shape is in doubt")
        differs = (other != result) & ~(np.isnan(other) & np.isnan(result))
        if differs.any() and result.dtype.kind != "f":
            raise Rejected("an integer is in doubt")
        spread = np.maximum(spread, np.where(differs, np.abs(other.astype(float) - result), 0))
        if result.dtype.kind == "f":
            is_either_zero = (other == result) & (np.signbit(other) != np.signbit(result))
            spread = spread + is_either_zero * float(np.finfo(result.dtype).smallest_subnormal)
    return spread


def _bounded(result, error, rounding, has_either_zero):
    if result.size > MOST_ELEMENTS:
        raise Rejected("it is too large")
    if result.dtype.kind != "f":
        return Value.exact(result)
    size, limits = _magnitude(result), np.finfo(result.dtype)
    greatest = size.max(initial=0)
    if rounding.mixes:
        error, size = np.full(result.shape, error.max(initial=0)), greatest
    if rounding != EXACT:
        own = rounding.unit(result.dtype) * (rounding.relative * size + rounding.absolute)
        error = error + own + float(limits.tiny)
        if greatest > limits.max / 2:
            raise Rejected("it nearly overflows")
    if has_either_zero:
        error = error + (result == 0) * float(limits.smallest_subnormal)
    if greatest > GREATEST_FLOAT or not (error <= LOOSEST[result.dtype] * max(greatest, 1)).all():
        raise Rejected("it is ill-conditioned")
    return Value(result, np.asarray(error))


def _reject_near_ties(value):
    gaps = np.diff(np.sort(value.array.astype(float), axis=None))
    if value.error.any() and not (gaps > 2 * value.error.max()).all():
        raise Rejected("two elements nearly tie")


class Oracle:
    def __init__(self, opset, reference_first=False):
        self.opset = opset
        self.reference_first = reference_first

    def run(self, graph, outer):
        """Every value of the graph, and those of `outer`, which has its inputs."""
        values = dict(outer)
        for tensor in graph.initializer:
            values[tensor.name] = Value.exact(numpy_helper.to_array(tensor))
        for node in graph.node:
            values.update(self.results(node, values))
        return values

    def results(self, node, values):
        with np.errstate(all="ignore"):
            if node.op_type in control.REPLAYS:
                results = self._control_flow(node, values)
            else:
                results = self._operator(node, values)
        return dict(zip(filter(None, node.output), results, strict=True))

    def _control_flow(self, node, values):
        """The bodies are replayed for their errors, and the whole node must agree with that."""

        def call(body, arguments):
            names = [value.name for value in body.input]
            inner = self.run(body, values | dict(zip(names, arguments, strict=True)))
            return [inner[value.name] for value in body.output]

        operands = [values.get(name) for name in node.input]
        results = control.REPLAYS[node.op_type](call, attributes_of(node), operands, self.opset)
        read = {name for inner in every_node([node]) for name in inner.input}
        feeds = {name: value.array for name, value in values.items() if name in read}
        for value, whole in zip(results, runner(node, self.opset, feeds)(feeds), strict=True):
            if whole.shape != value.array.shape or value.misses(whole).any():
                raise Rejected("ONNX Runtime skips a rounding of float16 inside the body")
        return results

    def _operator(self, node, values):
        operator, attributes = node.op_type, attributes_of(node)
        rounding = rounding_of(operator, attributes)
        arrays = [values[name].array if name else None for name in node.input]
        reject_if_disputed(operator, attributes, arrays, rounding)
        if operator in _RANKING and (operator != "MaxPool" or len(node.output) > 1):
            _reject_near_ties(values[node.input[0]])

        operands = {name: values[name].array for name in node.input if name}
        floats = {name: x for name, x in operands.items() if x.dtype.kind == "f"}
        doubts = {}
        for name, x in floats.items():
            doubt = values[name].error
            if name in node.input[: _MOVABLE.get(operator)]:
                doubt = doubt + rounding.operands * rounding.unit(x.dtype) * _magnitude(x)
            if doubt.any():
                doubts[name] = doubt
        if doubts and operator in ARITHMETIC:
            rounding = Rounding(relative=8)

        run = runner(
            node,
            self.opset,
            operands,
            reference_first=self.reference_first,
            float32_suffices=rounding.single,
        )
        results = run(operands)
        if rounding.mixes and operator.startswith(("Reduce", "Global")):
            rounding = rounding.over(arrays[0].size // max(results[0].size, 1))
        probes = [run(moved) for moved in _probes(operands, doubts)] if doubts else []
        has_either_zero = operator in EITHER_ZERO and any(
            (np.signbit(x) & (x == 0)).any() for x in floats.values()
        )
        return [
            _bounded(y, _spread(y, [probe[i] for probe in probes]), rounding, has_either_zero)
            for i, y in enumerate(results)
        ]
