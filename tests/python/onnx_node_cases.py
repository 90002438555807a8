"""ONNX's own node tests, as far as their inputs and outputs are plain tensors.

Run this file to write docs/onnx-operators.md again.
"""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto
from onnx.backend.test.loader import load_model_tests

import plait
from plait._errors import InternalError
from plait._onnx.importer import CONVERTERS
from plait._onnx.model import operator_of, with_subgraphs

PAGE = Path(__file__).resolve().parents[2] / "docs" / "onnx-operators.md"
PLAIN = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?efdbhiqBHIQ"}
RANDOM = ("Bernoulli", "Multinomial", "Random")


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


def refusal_of(case):
    """None if the case passes, as ONNX's runner judges it. A wrong result raises."""
    try:
        prepared = plait.onnx_backend.prepare(case.model, threads=1)
        results = [prepared.run(list(inputs)) for inputs, _ in case.data_sets]
    except InternalError:
        raise
    except plait.Error as error:
        return str(error)
    for outputs, (_, expected) in zip(results, case.data_sets, strict=True):
        for actual, wanted in zip(outputs, map(as_array, expected), strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, case.rtol, case.atol, strict=True)
            else:
                np.testing.assert_array_equal(actual, wanted, strict=True)
    return None


def passes(case):
    try:
        return refusal_of(case) is None
    except Exception as error:
        error.add_note(f"in {case.name}")
        raise


def page_for(cases, verdicts):
    """An operator's own tests are those of one node."""
    tried, passed = Counter(), Counter()
    for case, verdict in zip(cases, verdicts, strict=True):
        if len(case.model.graph.node) == 1:
            name = operator_of(case.model.graph.node[0])
            tried[name] += 1
            passed[name] += verdict
    supported = sorted({*CONVERTERS, *+passed}, key=lambda name: ("." in name, name))
    release = ".".join(onnx.__version__.split(".")[:2])
    lines = [
        "# ONNX operators",
        "",
        "<!-- Written by `.venv/bin/python tests/python/onnx_node_cases.py`. -->",
        "",
        f"Of the {len(cases):,} node tests of ONNX {release} that have plain tensors and no random "
        f"operator, {sum(verdicts):,} pass",
        f"({sum(verdicts) / len(cases):.1%}), and the others are refused. [onnx.md](onnx.md) has "
        "the limits of each operator.",
        "",
        f"Not supported: {', '.join(sorted(tried.keys() - supported))}.",
        "",
        "| Operator | Its own tests that pass |",
        "|---|--:|",
        *(
            f"| {name} | {f'{passed[name]} of {tried[name]}' if tried[name] else 'It has none'} |"
            for name in supported
        ),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    every = node_cases()
    PAGE.write_text(page_for(every, list(map(passes, every))))
