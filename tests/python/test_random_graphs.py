"""Both generators, the interpreter and NumPy agree on random graphs, whichever passes run."""

import itertools
from unittest.mock import Mock

import pytest

import emitted
import plait
import random_operators
from emitted_runs import CORTEX_M, random_memory_options, run_emitted
from plait._dim import is_fixed
from plait._internal import interpret
from random_graphs import RandomGraph
from random_layers import STACKS, RandomLayers
from random_runs import assert_matches, run
from random_schedules import printed_schedule
from random_sizes import (
    RandomSizes,
    bounds_above,
    run_at_each_size,
    run_below_the_bounds,
    run_emitted_at_each_size,
)
from random_windows import RandomWindows, random_kernel


def run_in_little_memory(case):
    options = random_memory_options(case.random) | {"donate": case.donated}
    results = run_emitted(case.graph, case.inputs, [x.array for x in case.outputs], **options)
    assert_matches(results, case, f"emitted with {options}")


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
    if case.chance(0.25):
        run_in_little_memory(case)


def test_random_graphs_draw_every_operator_of_the_later_steps(monkeypatch):
    wanted = "all any arange argsort attention conv1d conv3d conv_transpose2d cumsum einsum gelu "
    wanted += "rms_norm rsqrt scan silu sort stack take_along_axis top_k tril triu var"
    spies = {}
    for name in wanted.split():
        module = plait.te if name == "scan" else plait.ops
        spies[name] = Mock(wraps=getattr(module, name))
        monkeypatch.setattr(module, name, spies[name])
    for seed in range(600):
        RandomGraph(seed)
    assert [name for name, spy in spies.items() if not spy.called] == []


@pytest.mark.parametrize("step", random_operators.STEPS, ids=lambda step: step.__name__)
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_later_step_beside_others(step, target):
    """Among all the steps, each of these is rare."""
    for seed in range(6 if target == "llvm" else 2):
        case = RandomGraph(seed, [step])
        run(case, case.donated, target=target)


def test_random_layers(graph_seed):
    """The defaults always. Then, by chance, other options or a plan for little memory."""
    case = RandomLayers(graph_seed)
    print(f"seed {graph_seed}\n{case.graph}")
    choose = case.random.choice
    run(case, case.donated, threads=choose([1, 3]))
    if case.chance(0.7 if case.stack in ("residual", "integer_layers") else 0.15):
        run_in_little_memory(case)
    elif case.chance(0.5):
        disable = case.random.sample(plait.passes(), choose([0, 1, 4]))
        run(case, target=choose(["llvm", "llvm", "c"]), cpu="generic", disable=disable)


def random_plan(case, target="llvm"):
    """A schedule that Plait accepts, and that places a layer in another's kernel, or else none."""
    printed = printed_schedule(case.graph, target=target)
    for _ in range(8):
        schedule = random_kernel(printed, case.random)
        try:
            accepted = printed_schedule(case.graph, schedule, target)
        except plait.Error as refusal:
            assert str(refusal).startswith("schedule, kernel "), schedule
            continue
        if "compute_at" in schedule:
            assert schedule.partition("\n")[0] in accepted
            return schedule
    return None


def test_random_windows(graph_seed):
    """Under a plan by hand, then under a RAM limit."""
    case = RandomWindows(graph_seed)
    print(f"seed {graph_seed}\n{case.graph}")
    target, threads = ["llvm", "c"][graph_seed % 2], case.choice(1, 3)
    run(case, case.donated, target=target, threads=threads, schedule=random_plan(case, target))
    run_in_little_memory(case)


def test_most_random_windows_take_a_plan_with_rings():
    plans = [random_plan(RandomWindows(seed)) or "" for seed in range(12)]
    assert sum("split" in plan for plan in plans) >= 8
    assert sum("band" in plan for plan in plans) >= 2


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


def test_random_sizes(graph_seed, tmp_path):
    """Building C is slow, so a quarter are emitted, and only some short ones take that target."""
    case = RandomSizes.drawn(graph_seed)
    choose = case.random.choice
    print(f"seed {graph_seed}, bounds {case.bounds}\n{case.graph}")
    run_at_each_size(case, threads=1, bounds=case.bounds)
    options = {"threads": 2, "donate": case.donated}
    if case.chance(0.85):
        options["bounds"] = case.bounds
    if case.chance(0.4):
        options["disable"] = case.random.sample(plait.passes(), choose([1, 2, 10]))
    run_at_each_size(case, **options)

    options = {"threads": choose([1, 1, 3]), "donate": case.donated, "bounds": case.bounds}
    if graph_seed % 4 == 3:
        options["target"] = choose(["c"] * 7 + ["llvm"])
        options["cpu"] = choose(["generic", "native"])
        options["io_in_arena"] = case.chance(0.15)
        print(f"emitted with {options}")
        plait.emit(case.graph, tmp_path, **options)
        run_emitted_at_each_size(case, emitted.sanitized(tmp_path))
    elif graph_seed % 4 == 0:
        source = plait.emit(case.graph, tmp_path, cpu="native", **options)[1]
        if source.stat().st_size < 100_000:
            run_at_each_size(case, target="c", **options)


def test_random_layers_with_free_dimensions(graph_seed):
    """One run, with NaN up to the bounds. Every third seed has windows in place of a stack."""
    case = (RandomLayers if graph_seed % 3 else RandomWindows)(graph_seed, frees=True)
    print(f"seed {graph_seed}\n{case.graph}")
    if graph_seed % 12 != 3:
        run_below_the_bounds(case, threads=case.choice(1, 2))
        return
    options = {"target": "llvm", "ram_share": case.choice(0, 0.5), "bounds": bounds_above(case)}
    like = [x.array for x in case.outputs]
    results = run_emitted(case.graph, case.inputs, like, case.sizes, **options)
    assert_matches(results, case, f"emitted with {options}")


def test_most_random_sizes_have_results_to_compare():
    """A run has none if NumPy refuses its sizes, as it does the largest of no elements."""
    cases = [RandomSizes.drawn(seed) for seed in range(60)]
    judged = [[sizes for sizes, twin in case.runs() if twin] for case in cases]
    for size, least in [(0, 30), (1, 45), (3, 20)]:
        assert sum(any(size in sizes.values() for sizes in each) for each in judged) >= least
    assert sum(not is_fixed(*x.shape) for case in cases for x in case.outputs) >= 100
    assert sum(case.has_shape_from_data for case in cases) >= 5


@pytest.mark.parametrize(
    ("stack", "rewrite", "cpu"),
    [
        ("convolution", "winograd", "x86-64-v3"),
        ("convolution", "fold_scales", "x86-64-v3"),
        ("integer_layers", "winograd", "x86-64-v3"),
        ("separable", "form_chains", "x86-64-v3"),
        ("attention", "form_chains", "x86-64-v3"),
        ("attention", "defer_softmax", "x86-64-v3"),
        ("residual", "interleave_strips", "cortex-m4"),
        ("integer_layers", "interleave_strips", "cortex-m55"),
    ],
)
def test_the_layers_reach_the_rewrites_that_they_are_for(stack, rewrite, cpu, tmp_path):
    options = {"io_in_arena": True} if cpu in CORTEX_M else {"target": "llvm"}

    def code(graph, disable):
        return plait.emit(graph, tmp_path, cpu=cpu, disable=disable, **options)[1].read_bytes()

    graphs = (RandomLayers(seed).graph for seed in range(STACKS.index(stack), 128, len(STACKS)))
    rewritten = (graph for graph in graphs if code(graph, []) != code(graph, [rewrite]))
    assert len(list(itertools.islice(rewritten, 2))) == 2
