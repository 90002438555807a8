"""Both generators, the interpreter and NumPy agree on random graphs, whichever passes run."""

import emitted
import plait
from plait._internal import interpret
from random_graphs import RandomGraph
from random_runs import assert_matches, run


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
