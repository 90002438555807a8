"""Compiles a case, and judges its results."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import emitted
import plait
from emitted_runs import run_emitted
from onnx_fuzz import free
from onnx_fuzz.case import assemble
from onnx_fuzz.oracle import Oracle
from onnx_fuzz.runtimes import Rejected, every_node
from onnx_fuzz.value import Value
from plait._errors import InternalError, OutOfRangeError, SizeError, blaming
from random_runs import run_unjudged

# The refusals that docs/onnx.md lists, and that the rules cannot easily foresee.
_DOCUMENTED_LIMITS = [
    "a window holds only padding",
    "a dilated window overhangs the padding",
    "depends on the values of the model's inputs",
    "has no bound; give the most",  # Of a size that the model computes.
]
# These need some lengths when compiling. A module is then compiled for each of their values.
_NEVER_FREE = [
    r"\b(Col2Im|MaxUnpool|Det|RoiAlign|GridSample|AffineGrid|DeformConv|DFT|STFT) node",
    "a fixed one for this filter",
    "Resize node .*expected a fixed number",  # To keep an aspect ratio.
    "that broadcasts? .*; fix '",  # A length that is 1 at the most, and would broadcast.
    "depth_to_space: .*a fixed one",  # Its channels.
    "RotaryEmbedding node .*it needs fixed shapes",
    # The features of a head, the shape of a filter, and the axes of Squeeze when it is given none.
    r"\b(attention|split_heads|rotary_embedding|conv|conv_transpose|squeeze): .*a fixed one",
]


class Verdict(NamedTuple):
    kind: str
    detail: str = ""
    output: str | None = None  # The one that differs.

    @property
    def is_finding(self):
        return self.kind in ("wrong", "refused", "crashed")


def expected_values(case, reference_first=False, fixed_point=False):
    inputs = {name: Value.exact(array) for name, array in case.feeds.items()}
    return Oracle(case.opset, reference_first, fixed_point).run(case.model.graph, inputs)


def _difference(name, actual, values):
    wanted, error, _, _ = values[name]
    if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
        return f"{name!r} is {actual.dtype}{actual.shape}, not {wanted.dtype}{wanted.shape}"
    if (misses := values[name].misses(actual)).any():
        at = tuple(np.argwhere(misses)[0].tolist())
        return (
            f"{name!r} has {misses.sum()} of {misses.size} wrong: at {at} it is {actual[at]}, "
            f"not {wanted[at]} within {error[at]:.1e}"
        )
    return None


def _is_upheld(case, values, name, actual):
    """Plait follows the specification, so ONNX's own evaluator can overrule ONNX Runtime."""
    part = assemble(case.model.graph, [name], values, case.opset, case.options)
    try:
        return _difference(name, actual, expected_values(part, reference_first=True)) is None
    except Rejected:
        return False


def _is_rounded_twice(case, values, name, actual):
    """C rescales in fixed point. What reads a step that may then differ has no one answer."""
    emitted_with = case.options.get("emit")
    if (emitted_with.get("target", "c") if emitted_with else case.options.get("target")) != "c":
        return False
    part = assemble(case.model.graph, [name], values, case.opset, case.options)
    if not any(op.rpartition(".")[2].startswith("Q") for op in part.operators()):
        return False
    try:
        return _difference(name, actual, expected_values(part, fixed_point=True)) is None
    except Rejected:
        return True


def _results(case, values, feeds, compiler):
    """The option "emit" stands for those of a run of emitted code."""
    options = {name: value for name, value in case.options.items() if name != "free"}
    if memory := options.pop("emit", None):
        like = _outputs(case, values)
        arrays = run_emitted(case.model, [*feeds.values()], [*like.values()], **memory, **options)
        return dict(zip(like, arrays, strict=True))
    return compiler(case.model, **options).run(feeds)


def _outputs(case, values):
    return {output.name: values[output.name].array for output in case.model.graph.output}


def _free_module(case, options):
    """Returns a function that runs it. As a graph, it cannot fall back on fixed shapes."""
    bounds = free.bounds_of(case)
    module = plait.compile(plait.load(free.free_model(case)), bounds=bounds, **options)
    spoiled = {
        name: np.full_like(array, np.nan) if array.dtype.kind == "f" else array
        for name, array in free.feeds_at(case, bounds).items()
    }

    def run(_sizes, feeds, _like):
        run_unjudged(module.run, spoiled)  # It leaves NaN beyond the next run's sizes.
        return module.run(feeds)

    return run


def _free_program(case, folder, options):
    """Returns a function that runs it, under the sanitizers."""
    plait.emit(free.free_model(case), folder, bounds=free.bounds_of(case), **options)
    program = emitted.sanitized(folder)

    def run(sizes, feeds, like):
        inputs = list(feeds.values())
        program.run(inputs, program.room_for_outputs(), sizes=sizes)
        if program.status:
            raise SizeError(f"net_run returned {program.status}")
        arrays = like and program.run_at(sizes, inputs, list(like.values()))
        return like and dict(zip(like, arrays, strict=True))

    return run


def _at_fixed_shapes(model, feeds):
    return plait.compile(model, shapes={name: x.shape for name, x in feeds.items()}).run(feeds)


def _may_need_more(case, sizes):
    """A free length must be longer than its mirrored border, and Hardmax needs an element."""
    nodes = list(every_node(case.model.graph.node))
    mirrors = any(each.s == b"reflect" for node in nodes for each in node.attribute)
    least = 4 if mirrors else int("Hardmax" in case.operators())
    return min(sizes.values()) < least


def _has_free_one(values, runs):
    return any(
        here == 1 != there
        for _, others in runs
        for name, other in (others or {}).items()
        for here, there in zip(values[name].array.shape, other.array.shape, strict=False)
    )


def _judge_free(case, runs, folder):
    options = {name: value for name, value in case.options.items() if name != "free"}
    if memory := options.pop("emit", None):
        run = _free_program(case, folder, memory | options)
    else:
        run = _free_module(case, options)
    model, verdict = free.free_model(case), Verdict("right")
    for sizes, values in runs:
        there = case._replace(feeds=free.feeds_at(case, sizes))
        feeds = {name: array.copy() for name, array in there.feeds.items()}
        if values is None:
            run_unjudged(run, sizes, feeds, None)
            continue
        try:
            with blaming(f"at {sizes}"):
                results = run(sizes, feeds, _outputs(case, values))
        except (SizeError, OutOfRangeError):
            if _may_need_more(case, sizes):
                continue
            # ONNX Runtime has results for some invalid sizes, such as a window that does not fit.
            if run_unjudged(_at_fixed_shapes, model, feeds) is None:
                continue
            # A free dimension of 1 does not broadcast, and a mask is not padded to a free length.
            # A model's module compiles again for those.
            if not (_has_free_one(values, runs) or "Attention" in case.operators()):
                raise
            results = plait.compile(model).run(feeds)
        if (its := _compare(there, values, feeds, results)).kind != "right":
            verdict = its._replace(detail=f"at {sizes}, {its.detail}")
        if verdict.is_finding:
            break
    return verdict


def judge(case, values, compiler=plait.compile, other_runs=None):
    """`other_runs` are those of a case with free dimensions, if they have been found already."""
    feeds = {name: array.copy() for name, array in case.feeds.items()}
    if sizes := free.drawn_sizes(case):
        runs = [(sizes, values), *(other_runs or free.other_runs(case))]
    try:
        if sizes:
            with tempfile.TemporaryDirectory() as folder:
                return _judge_free(case, runs, Path(folder))
        results = _results(case, values, feeds, compiler)
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        if isinstance(error, InternalError) or not isinstance(error, plait.Error):
            return Verdict("crashed", message)
        is_limit = any(limit in message for limit in _DOCUMENTED_LIMITS)
        is_limit |= any(re.search(limit, message, re.DOTALL) for limit in _NEVER_FREE)
        return Verdict("beyond a limit" if is_limit else "refused", message)
    return _compare(case, values, feeds, results)


def _compare(case, values, feeds, results):
    if list(results) != [value.name for value in case.model.graph.output]:
        return Verdict("wrong", f"the outputs are {list(results)}")
    for name, array in feeds.items():
        if array.tobytes() != case.feeds[name].tobytes():
            return Verdict("wrong", f"the input {name!r} was overwritten")
    verdict = Verdict("right")
    for name, actual in results.items():
        if difference := _difference(name, actual, values):
            if _is_rounded_twice(case, values, name, actual):
                verdict = Verdict("rounded twice", difference, name)
                continue
            if not _is_upheld(case, values, name, actual):
                return Verdict("wrong", difference, name)
            verdict = Verdict("upheld by the reference", difference, name)
    return verdict
