"""Both generators, the interpreter and NumPy agree on random graphs, whichever passes run."""

import numpy as np

import emitted
import plait
from plait._internal import interpret
from random_graphs import RandomGraph

FENCE, FENCE_BYTES = 0xA5, 256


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


def fenced(array):
    """A copy of `array` between two fences, and the fences, which nothing may write."""
    memory = np.full(array.nbytes + 2 * FENCE_BYTES, FENCE, np.uint8)
    inside = memory[FENCE_BYTES:-FENCE_BYTES].view(array.dtype).reshape(array.shape)
    inside[...] = array
    return inside, [memory[:FENCE_BYTES], memory[-FENCE_BYTES:]]


def run(case, donate=(), **options):
    """Runs a plain call, then a binding whose outputs all have memory of their own."""
    how = f"compiled with {options}, donating {donate}"
    print(how)
    module = plait.compile(case.graph, donate=donate, **options)
    originals = {port.name: x for port, x in zip(module.inputs, case.inputs, strict=True)}
    fences = []

    def place(array):
        inside, around = fenced(array)
        fences.extend(around)
        return inside

    called, bound = ({name: place(x) for name, x in originals.items()} for _ in "cb")
    results = list(module.run(called).values())
    assert_matches(results, case, how)
    outputs = {port.name: place(np.full(port.shape, 77, port.dtype)) for port in module.outputs}
    module.bind(bound, outputs).run()
    assert_matches(outputs.values(), case, f"{how}, bound")

    for name in originals.keys() - set(donate):
        for inputs in (called, bound):
            assert inputs[name].tobytes() == originals[name].tobytes(), f"{name} was overwritten"
    assert all((fence == FENCE).all() for fence in fences), "a run wrote outside its buffers"
    return results


def test_random_graph(graph_seed):
    case = RandomGraph(graph_seed)
    print(f"seed {graph_seed}\n{case.graph}")  # Shown if the test fails.
    assert_matches(interpret(case.graph, case.inputs), case, "interpreted")

    alone, shared = (run(case, case.donated, threads=count) for count in (1, 3))
    assert [x.tobytes() for x in alone] == [x.tobytes() for x in shared]
    if case.donated:
        run(case, threads=1)

    # Every graph runs without some passes at once. To save time, only a few run without each one.
    passes = plait.passes()
    choices = [case.random.sample(passes, count) for count in (2, len(passes) // 2)]
    if graph_seed % 8 == 0:
        choices += [[name] for name in passes]
    for disable in choices:
        run(case, case.donated, threads=case.integer(1, 2), disable=disable)


def test_random_graph_in_c(graph_seed, tmp_path):
    """Building C is slow, so each graph takes one compiler and one set of options."""
    case = RandomGraph(graph_seed)
    choose = case.random.choice
    options = {
        "cpu": choose(["generic", "generic", "x86-64-v4", "neoverse-n1"]),
        "threads": choose([1, 1, 3]),
        "donate": case.donated,
        "disable": case.random.sample(plait.passes(), choose([0, 0, 0, 2, 10])),
        "io_in_arena": case.chance(0.2),
    }
    # The sanitizers find a stray access. Only an optimizer acts on a wrong `restrict`.
    compiler, flags = choose(emitted.COMPILERS), choose([["-O0", *emitted.SANITIZERS], ["-O2"]])
    print(f"seed {graph_seed}, {options}, {compiler} {flags}\n{case.graph}")
    plait.emit(case.graph, tmp_path, **options)
    program = emitted.Program(tmp_path, compiler, flags)
    for share in (False, True):
        results = program.run(case.inputs, [value.array for value in case.outputs], share)
        assert program.status == 0
        assert_matches(results, case, f"in C, {share=}")
        for i, tensor in enumerate(case.graph.inputs):
            if f"INPUT{i}_OVERWRITTEN" in program.macros:
                assert tensor.name in case.donated
            elif not options["io_in_arena"]:
                assert program.inputs_afterwards[i].tobytes() == case.inputs[i].tobytes()
