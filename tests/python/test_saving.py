"""`save`, `load_module` and pickling: what comes back, with its code or compiled again."""

import copy
import os
import pickle
import platform
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import plait
import plait._saved.write
from conftest import ROOT, require_tools
from modules import compile_function
from onnx_models import Builder, floats
from plait import _core, ops, te
from plait._accelerator.load import load_accelerator
from random_graphs import RandomGraph
from random_runs import assert_matches

X, W = np.random.default_rng(0).integers(-9, 10, (2, 48, 48)).astype(np.float32)
Y = np.maximum(X @ W, 0) @ W
TOY = ROOT / "docs" / "examples" / "accelerator" / "toy.py"


def layers(**options):
    return compile_function(lambda a: {"y": ops.relu(a @ W) @ W}, X.shape, **options)


@pytest.fixture
def reload(tmp_path):
    def through_a_file(module):
        module.save(tmp_path / "módulo 1.plait")
        return plait.load_module(tmp_path / "módulo 1.plait")

    return through_a_file


@pytest.fixture
def no_compiling(monkeypatch):
    return lambda: monkeypatch.setattr(_core.Module, "__init__", None)


@pytest.fixture
def reload_in_another_build(tmp_path, monkeypatch):
    def through_a_file(module):
        module.save(tmp_path / "old.plait")
        monkeypatch.setattr(_core, "source_digest", _core.source_digest + " changed")
        return plait.load_module(tmp_path / "old.plait")

    return through_a_file


def test_the_code_is_loaded_and_the_module_says_the_same_of_itself(reload, no_compiling, caplog):
    module = layers(threads=2)
    no_compiling()
    loaded = reload(module)
    np.testing.assert_array_equal(loaded(X), Y)
    for name in ("inputs", "outputs", "state", "threads", "report", "schedule"):
        assert getattr(loaded, name) == getattr(module, name)
    for stage in ("graph", "tir"):
        assert loaded.source(stage) == module.source(stage)
    assert all("48" in loaded.source(stage) for stage in ("llvm", "c"))
    assert not caplog.records


def test_random_graphs_come_back_both_ways(graph_seed, reload, reload_in_another_build):
    case = RandomGraph(graph_seed)
    module = plait.compile(case.graph, donate=case.donated)
    for how in (reload, reload_in_another_build):
        loaded = how(module)
        assert (loaded.inputs, loaded.outputs) == (module.inputs, module.outputs)
        names = (port.name for port in loaded.inputs)
        inputs = {name: x.copy() for name, x in zip(names, case.inputs, strict=True)}
        assert_matches(loaded.run(inputs).values(), case, "loaded")


def test_views_and_donation_are_kept(reload):
    def parts(a, b):
        return [ops.reshape(a, (4, 4)), b + 1]

    loaded = reload(compile_function(parts, (16,), (16,), donate="b"))
    a, b = np.zeros((2, 16), np.float32)
    view, sums = loaded(a, b)
    assert np.shares_memory(view, a) and np.shares_memory(sums, b)
    with pytest.raises(ValueError, match="donated input 'b'"):
        loaded(a, a)


def test_an_index_out_of_range_is_still_named(reload):
    ids = te.placeholder((1,), "int64", "ids")
    loaded = reload(plait.compile(plait.Graph([ids], [ops.take(W, ids, axis=0)])))
    with pytest.raises(IndexError, match="take"):
        loaded(np.array([48]))


def test_with_mmap_the_file_is_mapped_for_as_long_as_the_module_lives(tmp_path):
    def is_mapped():
        return str(tmp_path) in Path("/proc/self/maps").read_text()

    layers().save(tmp_path / "net.plait")
    y = np.empty_like(Y)
    bound = plait.load_module(tmp_path / "net.plait", mmap=True).bind({"a": X}, {"y": y})
    compile_function(lambda a: [-a], (1,)).save(tmp_path / "net.plait")
    bound.run()
    np.testing.assert_array_equal(y, Y)
    assert is_mapped()
    del bound
    assert not is_mapped()


@pytest.mark.parametrize("mmap", [False, True])
def test_a_loaded_module_saves_the_same_file_even_over_its_own(tmp_path, mmap):
    path = tmp_path / "net.plait"
    layers().save(path)
    original = path.read_bytes()
    plait.load_module(path, mmap=mmap).save(path)
    assert path.read_bytes() == original


def test_another_build_compiles_again_with_the_options(reload_in_another_build, reload, caplog):
    module = layers(threads=3, disable=iter(["fuse"]))
    loaded = reload_in_another_build(module)
    np.testing.assert_array_equal(loaded(X), Y)
    assert (loaded.threads, loaded.report) == (3, module.report)
    assert "old.plait' again: another build of Plait" in caplog.text
    caplog.clear()
    np.testing.assert_array_equal(reload(loaded)(X), Y)
    assert not caplog.records


def test_a_schedule_by_hand_is_kept_while_it_fits(reload_in_another_build, caplog):
    nest = layers().schedule.split("nest ")[-1].split(":")[0]
    module = layers(schedule=f"nest {nest}:")
    assert reload_in_another_build(module).schedule == module.schedule != layers().schedule

    # As if a later version had named its nests differently.
    module._origin = module._origin._replace(
        settings=module._origin.settings._replace(schedule="nest gone:")
    )
    np.testing.assert_array_equal(reload_in_another_build(module)(X), Y)
    assert "without its schedule" in caplog.text


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates an older x86")
def test_an_older_cpu_compiles_again(tmp_path, monkeypatch):
    require_tools("qemu-x86_64")
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # It would name the host's, to NumPy.
    compile_function(lambda a: [a * a + 1], (40,), cpu="x86-64-v3").save(tmp_path / "net.plait")
    program = (
        "import numpy, plait; print(plait.load_module('net.plait')(numpy.full(40, 3, 'f')).sum())"
    )
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "400.0\n", result.stderr
    assert "(nehalem) lacks avx" in result.stderr


@contextmanager
def on_one_cpu():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cpus)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)


def test_on_a_smaller_machine_default_threads_shrink_and_the_code_is_kept(reload, no_compiling):
    default, chosen = layers(), layers(threads=2)
    no_compiling()
    with on_one_cpu():
        loaded = [reload(default), reload(chosen)]
    assert [module.threads for module in loaded] == [1, 2]
    np.testing.assert_array_equal(loaded[0](X), Y)
    assert reload(loaded[0]).threads == default.threads


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_on_a_larger_machine_default_threads_grow_and_share_the_work(reload, target):
    x = floats(192, 192)

    def square(**options):
        return compile_function(lambda a: [a @ x], x.shape, target=target, **options)

    here = square()
    if here.threads == 1:
        pytest.skip("it needs two CPUs")
    with on_one_cpu():
        default = square()
    assert default.threads == 1 and "parallel" not in default.schedule
    for loaded in (reload(default), pickle.loads(pickle.dumps(default))):
        assert (loaded.threads, loaded.schedule) == (here.threads, here.schedule)
        assert "parallel" in loaded.schedule
        np.testing.assert_array_equal(loaded(x), default(x))
    assert reload(square(threads=1)).threads == 1


def test_the_c_target(reload):
    np.testing.assert_array_equal(reload(layers(target="c"))(X), Y)


def test_free_dimensions_stay_free(reload):
    b = Builder()
    total = b.node("Add", b.input(floats(1, 3), "x", ["n", 3]), b.input(floats(3), "y", ["m"]))
    loaded = reload(plait.compile(b.model(total), shapes={"y": np.array([3])}))
    assert [port.shape for port in loaded.inputs] == [("n", 3), (3,)]
    for count in (2, 5):
        x, y = floats(count, 3), floats(3)
        np.testing.assert_array_equal(loaded(x, y), x + y)


def test_an_accelerator_is_found_again_by_its_path(tmp_path, monkeypatch):
    def convolve(a):
        return [ops.conv2d(a, np.ones((4, 3, 3, 3), np.float32), layout="NHWC")]

    monkeypatch.chdir(TOY.parent)
    compile_function(convolve, (1, 5, 5, 3), accelerator="toy.py").save(tmp_path / "net.plait")
    monkeypatch.chdir(tmp_path)
    loaded = plait.load_module("net.plait")
    assert loaded.report["offloaded_macs"] > 0
    assert (loaded(np.ones((1, 5, 5, 3), np.float32)) == 27).all()

    module = compile_function(convolve, (1, 5, 5, 3), accelerator=load_accelerator("", TOY))
    with pytest.raises(plait.Error, match="pass `compile` the description's path"):
        module.save("object.plait")
    assert [path.name for path in tmp_path.iterdir()] == ["net.plait"]


def test_pickling_keeps_the_code(reload, no_compiling):
    module = layers()
    no_compiling()
    for each in (module, reload(module)):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(each))(X), Y)
    np.testing.assert_array_equal(copy.deepcopy(module)(X), Y)


def test_the_dask_example(tmp_path):
    example = ROOT / "docs" / "examples" / "dask_scoring.py"
    result = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "Scored 100,000 rows on 2 workers, as NumPy does\n", result.stderr


def test_the_deepest_expressions_compile_again(reload_in_another_build):
    """Shared operands are printed with labels, which nest more than the expression does."""

    def total(x):
        terms = [x - x]
        for _ in range(490):
            terms.insert(0, x - terms[0])
        while len(terms) > 1:
            terms = [sum(terms[i + 1 : i + 2], terms[i]) for i in range(0, len(terms), 2)]
        return terms[0]

    module = compile_function(lambda a: [te.compute((4,), lambda i: total(a[i]))], (4,))
    np.testing.assert_array_equal(reload_in_another_build(module)(X[0, :4]), total(X[0, :4]))


def test_a_later_version_s_options_and_passes_are_ignored(reload_in_another_build, monkeypatch):
    options = plait._saved.write._options
    later = {"disable": ["fuse", "a_later_pass"], "a_later_option": 1}
    monkeypatch.setattr(plait._saved.write, "_options", lambda settings: options(settings) | later)
    loaded = reload_in_another_build(layers())
    np.testing.assert_array_equal(loaded(X), Y)
    assert loaded.report == layers(disable="fuse").report


def test_with_free_dimensions_a_schedule_that_does_not_fit_is_dropped_at_the_call(reload, caplog):
    b = Builder()
    negated = b.node("Neg", b.input(floats(1), "x", ["n"]))
    loaded = reload(plait.compile(b.model(negated), schedule="nest gone:"))
    np.testing.assert_array_equal(loaded(X[0]), -X[0])
    assert "without its schedule" in caplog.text
