"""Compiled code, the interpreter and NumPy agree on random graphs, whichever passes run."""

import numpy as np

import plait
from plait._internal import interpret
from random_graphs import RandomGraph


def assert_matches(results, case, how):
    for name, got, wanted in zip(case.graph.outputs, results, case.outputs, strict=True):
        where = f"output {name!r}, {how}"
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), where
        if wanted.error:
            np.testing.assert_allclose(
                got.astype(float), wanted.wide, 0, wanted.error, err_msg=where
            )
        else:
            np.testing.assert_array_equal(got, wanted.array, err_msg=where)


def run(case, **options):
    print("compiling with", options)
    module = plait.compile(case.graph, **options)
    inputs = {port.name: x.copy() for port, x in zip(module.inputs, case.inputs, strict=True)}
    results = list(module.run(inputs).values())
    assert_matches(results, case, f"compiled with {options}")
    for after, before in zip(inputs.values(), case.inputs, strict=True):
        np.testing.assert_array_equal(after, before, err_msg="an input was overwritten")
    return results


def test_random_graph(graph_seed):
    case = RandomGraph(graph_seed)
    print(f"seed {graph_seed}\n{case.graph}")  # Shown if the test fails.
    assert_matches(interpret(case.graph, case.inputs), case, "interpreted")

    alone, shared = run(case, threads=1), run(case, threads=3)
    assert [x.tobytes() for x in alone] == [x.tobytes() for x in shared]
    for name in plait.passes():
        run(case, threads=1 + graph_seed % 2, disable=[name])
