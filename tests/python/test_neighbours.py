"""Sharing a process: with PyTorch and Numba, with threads, across a fork, and under Ctrl-C."""

import os
import signal
import subprocess
import sys
import time

import pytest

from conftest import ROOT, give_up

PRELUDE = """
import numpy as np
import plait
from plait import ops, te

X, W = np.random.default_rng(0).integers(-9, 10, (2, 64, 64)).astype(np.float32)

def layers(weights=W, **options):
    x = te.placeholder(X.shape, name="x")
    return plait.compile(plait.Graph([x], {"y": ops.relu(x @ weights) @ weights}), **options)

def expected(x, weights=W):
    return np.maximum(x @ weights, 0) @ weights

def resident_kib():
    return int(open("/proc/self/status").read().split("VmRSS:")[1].split()[0])
"""


def run(program, first="", python=sys.executable):
    """A new process, since what is loaded first matters, and so does what it has allocated."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    command = [python, "-c", first + PRELUDE + program]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("first", ["import torch", ""])
def test_pytorch_s_tensors_go_in_and_out_without_a_copy(first):
    python = ROOT / ".venv" / "torch" / "bin" / "python"
    if not python.exists():
        give_up("PyTorch is missing; ./dev test installs it, with micromamba")
    program = """
module = layers(threads=2)
import torch
x, w = torch.tensor(X), torch.tensor(W)
for source in (x, x.T):
    result = module(source)
    y = torch.from_dlpack(result)
    assert y.data_ptr() == result.ctypes.data and torch.equal(y, torch.relu(source @ w) @ w)

y = torch.empty(64, 64)
bound = module.bind({"x": x}, {"y": y})
x.neg_()
bound.run()
assert torch.equal(y, torch.relu(x @ w) @ w)

a = te.placeholder((64, 64), name="a")
assert plait.compile(plait.Graph([a], [ops.reshape(a, (-1,))]))(x).ctypes.data == x.data_ptr()

for wrong, cause in [(x.clone().requires_grad_(), "detach"), (x.double(), "float64"),
                     (x.bfloat16(), "cannot be read"), (x.to("meta"), "cannot be read")]:
    try:
        module(wrong)
    except plait.Error as error:
        assert "input 'x'" in str(error) and cause in str(error), error
    else:
        raise AssertionError(cause)
"""
    run(program, first, python)


@pytest.mark.parametrize("first", ["import numba; numba.njit(lambda: 1)()", ""])
def test_numba_s_llvm_and_plait_s_take_turns(first):
    program = """
before = layers()
import numba
assert numba.njit(lambda x: (x * x).sum())(X) == (X * X).sum()
assert (before(X) == expected(X)).all() and (layers(W.T)(X) == expected(X, W.T)).all()
"""
    run(program, first)


def test_a_forked_child_runs_and_compiles_while_its_parent_s_threads_were_busy():
    run("""
import os, signal, threading
module, Y, YT = layers(threads=2), expected(X), expected(X, W.T)
done = threading.Event()
def keep_running():
    while not done.is_set():
        module(X)
busy = threading.Thread(target=keep_running)
busy.start()
statuses = []
for _ in range(5):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        is_right = (module(X) == Y).all() and (layers(W.T, threads=2)(X) == YT).all()
        os._exit(0 if is_right else 1)
    statuses.append(os.waitpid(child, 0)[1])
done.set()
assert statuses == [0] * 5 and (module(X) == Y).all(), statuses
""")


def test_eight_threads_call_one_module_with_right_results_and_flat_memory():
    run("""
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
module, everyone, sizes = layers(threads=2), Barrier(8), []
def call(shift):
    x, y, wrong = X + shift, expected(X + shift), 0
    for count in (500, 10_000):
        wrong += sum(not np.array_equal(module(x), y) for _ in range(count))
        if everyone.wait() == 0:
            sizes.append(resident_kib())
        everyone.wait()
    return wrong
assert list(ThreadPoolExecutor(8).map(call, range(8))) == [0] * 8
assert sizes[1] - sizes[0] < 512, sizes
""")


def test_compiling_and_dropping_a_thousand_modules_does_not_grow_the_process():
    run("""
import os
def cycle(numbers):
    for number in numbers:
        x = te.placeholder((1024,), name=f"x{number}")
        module = plait.compile(plait.Graph([x], [x * W.flat[:1024] + number]))
        assert module(np.zeros(1024, np.float32))[0] == number
    mappings = len(open("/proc/self/maps").readlines())
    return resident_kib(), mappings, len(os.listdir("/proc/self/fd"))
kib, mappings, files = -np.array(cycle(range(100))) + cycle(range(100, 1100))
assert kib < 512 and mappings <= 2 and files == 0, (kib, mappings, files)
""")


SLOW_GRAPH = """
x = y = te.placeholder((1, 16, 40, 40), name="x")
for depth in range(17, 400):
    y = ops.conv2d(y, np.ones((depth, y.shape[1], 1, 1), np.float32))
graph = plait.Graph([x], [y])
"""


@pytest.mark.parametrize(
    "call",
    [
        "plait.compile(graph)",
        "plait.emit(graph, 'out')",
        "os.environ['CC'] = './cc'; layers(target='c')",
    ],
)
def test_ctrl_c_stops_a_compilation_and_leaves_nothing_behind(call, tmp_path):
    (tmp_path / "cc").write_text("#!/bin/sh\nsleep 600\n")
    (tmp_path / "cc").chmod(0o755)
    program = f"""
import os, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print("compiling", flush=True)
    {call}
except KeyboardInterrupt as stop:
    print("stopped", flush=True)
assert (layers()(X) == expected(X)).all()
"""
    with subprocess.Popen(
        [sys.executable, "-c", PRELUDE + SLOW_GRAPH + program],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout.readline() == "compiling\n"
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == ("stopped\n", 0)
    assert [path.name for path in tmp_path.iterdir()] == ["cc"]


def test_a_signal_s_handler_runs_all_through_a_compilation():
    """A handler that waited for the end would run once, however long that took."""
    run(
        SLOW_GRAPH
        + """
import signal
class Enough(Exception): pass
calls = iter(range(5))
def handle(*_):
    if next(calls, None) == 4:
        raise Enough
signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
try:
    plait.compile(graph)
except Enough:
    signal.setitimer(signal.ITIMER_REAL, 0)
else:
    raise AssertionError("it was not interrupted")
"""
    )


@pytest.mark.parametrize(
    "work",
    [
        "module(X)",
        "bound.run()",
        "pickle.loads(pickle.dumps(module))",
        "layers()",
        "plait.compile(graph)",
    ],
)
def test_python_exits_cleanly_while_a_daemon_thread_works(work):
    program = f"""
import pickle, threading, time
module = layers(threads=2)
bound = module.bind(dict(x=X), dict(y=X.copy()))
def keep_working():
    while True:
        {work}
threading.Thread(target=keep_working, daemon=True).start()
time.sleep(0.3)
"""
    run(SLOW_GRAPH + program)
