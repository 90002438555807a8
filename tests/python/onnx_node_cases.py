"""ONNX's own node tests, as far as their inputs and outputs are plain tensors.

Run this file to write docs/onnx-operators.md again.
"""

import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from ml_dtypes import bfloat16
from onnx import TensorProto
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import plait
from plait._errors import InternalError
from plait._onnx.importer import CONVERTERS
from plait._onnx.model import operator_of, opsets_of, with_subgraphs

PAGE = Path(__file__).resolve().parents[2] / "docs" / "onnx-operators.md"
PLAIN = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?efdbhiqBHIQ"}
PLAIN.add(TensorProto.BFLOAT16)
RANDOM = ("Bernoulli", "Multinomial", "Random")


def inverse_transform(_model, x, _axis=1):
    y = np.fft.ifft(x.astype(np.float64) @ [1, 1j], axis=1)
    return [np.stack([y.real, y.imag], -1).astype(x.dtype)]


def rounding_only_at_casts(model, *inputs):
    """ONNX's own evaluator on float32, with a cast back after each cast to float16."""
    nodes = []
    for node in model.graph.node:
        if node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT16:
            narrow = f"{node.output[0]}.narrow"
            nodes.append(
                onnx.helper.make_node("Cast", node.input, [narrow], to=TensorProto.FLOAT16)
            )
            nodes.append(onnx.helper.make_node("Cast", [narrow], node.output, to=TensorProto.FLOAT))
        else:
            nodes.append(node)
    graph = onnx.GraphProto(node=nodes, input=model.graph.input, output=model.graph.output)
    evaluator = ReferenceEvaluator(onnx.ModelProto(graph=graph, opset_import=model.opset_import))
    feeds = {port.name: np.float32(x) for port, x in zip(graph.input, inputs, strict=True)}
    return [np.float16(y) for y in evaluator.run(None, feeds)]


DFT_NOISE = "1.9e-7 where the true value is 0, from the rounding of a float32 FFT"
# What each of these tests expects in error, and what gives the values to judge by instead.
INEXACT = {
    "test_attention_4d_causal_fp16_expanded": (
        "The result of rounding to float16 after every node, and not only at its casts",
        rounding_only_at_casts,
    ),
    "test_dft_inverse": (DFT_NOISE, inverse_transform),
    "test_dft_inverse_opset19": (DFT_NOISE, inverse_transform),
}


# No test that passes gives these as inputs of its model.
UNTESTED_CONSTANTS = {
    "DFT": {"dft_length"},
    "Dropout": {"training_mode"},
    "SequenceErase": {"position"},
    "SequenceInsert": {"position"},
    "SplitToSequence": {"split"},
}


def is_plain(model):
    ports = [*model.graph.input, *model.graph.output]
    operators = [node.op_type for top in model.graph.node for node in with_subgraphs(top)]
    return all(port.type.tensor_type.elem_type in PLAIN for port in ports) and not any(
        name.startswith(RANDOM) for name in operators
    )


def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return [case for case in load_model_tests(kind="node") if is_plain(case.model)]


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    )


class Verdict(NamedTuple):
    passes: bool
    # The inputs whose values the back end compiled for, and which `plait.compile` would refuse.
    deciding: frozenset = frozenset()


def verdict_of(case):
    """With the tolerances of ONNX's runner. A wrong result raises."""
    try:
        prepared = plait.onnx_backend.prepare(case.model, threads=1)
        results = [prepared.run(list(inputs)) for inputs, _ in case.data_sets]
    except InternalError:
        raise
    except plait.Error:
        return Verdict(False)
    for outputs, (inputs, given) in zip(results, case.data_sets, strict=True):
        expected = INEXACT[case.name][1](case.model, *inputs) if case.name in INEXACT else given
        for actual, wanted in zip(outputs, map(as_array, expected), strict=True):
            if wanted.dtype == bfloat16:
                assert actual.dtype == bfloat16
                wide = actual.astype("f"), wanted.astype("f")
                np.testing.assert_allclose(*wide, max(case.rtol, 2**-6), case.atol, strict=True)
            elif wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, case.rtol, case.atol, strict=True)
            else:
                np.testing.assert_array_equal(actual, wanted, strict=True)
    return Verdict(True, prepared._deciding)


def judge(case):
    try:
        return verdict_of(case)
    except Exception as error:
        error.add_note(f"in {case.name}")
        raise


def formal_names(model, inputs):
    """What the standard calls those inputs of the model's one node."""
    (node,) = model.graph.node
    if not inputs:
        return set()
    formals = onnx.defs.get_schema(node.op_type, opsets_of(model)[node.domain], node.domain).inputs
    return {
        formal.name for formal, name in zip(formals, node.input, strict=False) if name in inputs
    }


def _supported_lists(supported, tried, passed):
    whole = [name for name in supported if 0 < tried[name] == passed[name]]
    partly = [f"{n} ({passed[n]} of {tried[n]})" for n in supported if passed[n] < tried[n]]
    return [
        "## Supported",
        "",
        f"These pass all of their own tests: {', '.join(whole)}.",
        "",
        f"These pass some: {', '.join(partly)}.",
        "",
        f"ONNX has no such tests for these: {', '.join(n for n in supported if not tried[n])}.",
    ]


def _constants_table(supported, constants):
    operators = defaultdict(list)
    for name in supported:
        if constants[name]:
            operators[", ".join(f"`{formal}`" for formal in sorted(constants[name]))].append(name)
    rows = (f"| {', '.join(names)} | {formals} |" for formals, names in operators.items())
    return ["| Operator | Must be constant |", "|---|---|", *rows]


def page_for(cases, verdicts):
    """An operator's own tests are those of one node."""
    verdicts = [
        Verdict(False) if case.name in INEXACT else verdict
        for case, verdict in zip(cases, verdicts, strict=True)
    ]
    tried, passed, constants = Counter(), Counter(), defaultdict(set)
    for case, verdict in zip(cases, verdicts, strict=True):
        if len(case.model.graph.node) == 1:
            name = operator_of(case.model.graph.node[0])
            tried[name] += 1
            passed[name] += verdict.passes
            constants[name] |= formal_names(case.model, verdict.deciding)
    for name, formals in UNTESTED_CONSTANTS.items():
        constants[name] |= formals
    constants["Loop"].discard("cond")  # Only beside scan outputs, as onnx.md says.
    count = sum(verdict.passes for verdict in verdicts)
    supported = sorted({*CONVERTERS, *+passed}, key=lambda name: ("." in name, name))
    release = ".".join(onnx.__version__.split(".")[:2])
    lines = [
        "# ONNX operators",
        "",
        "<!-- Written by `.venv/bin/python tests/python/onnx_node_cases.py`. -->",
        "",
        f"Of the {len(cases):,} node tests of ONNX {release} that have plain tensors and no random "
        f"operator, {count:,} pass",
        f"({count / len(cases):.1%}). Plait gives a more exact value than the "
        f"{len(INEXACT)} below expect, and refuses the others.",
        "[onnx.md](onnx.md) has the limits of each operator.",
        "",
        "| Test | Expects |",
        "|---|---|",
        *(f"| `{name}` | {reason} |" for name, (reason, _) in INEXACT.items()),
        "",
        f"Not supported: {', '.join(sorted(tried.keys() - supported))}.",
        "",
        *_supported_lists(supported, tried, passed),
        "",
        "## What `plait.compile` refuses",
        "",
        "Some inputs must be known when compiling, and in real models they nearly always are. "
        "`plait.compile` refuses a node if one",
        "of those below depends on the values of the model's inputs. The tests run on "
        "`plait.onnx_backend`, which instead compiles again",
        f"for each value. {sum(bool(v.deciding) for v in verdicts)} of them pass only in that way.",
        "",
        *_constants_table(supported, constants),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    every = node_cases()
    PAGE.write_text(page_for(every, list(map(judge, every))))
