"""Sharing a process: with PyTorch and Numba, with threads, across a fork, and under Ctrl-C."""

import os
import platform
import signal
import subprocess
import sys
import time

import pytest

from conftest import ROOT, torch_python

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
    python = torch_python()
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

for move in (lambda: y.resize_(512, 64).resize_(64, 64), x.share_memory_):
    bound = module.bind({"x": x}, {"y": y})
    move()
    try:
        bound.run()
    except plait.Error as error:
        assert "has moved" in str(error), error
    else:
        raise AssertionError("it ran on memory that was freed")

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


def test_a_fork_waits_for_another_thread_s_compilation(tmp_path):
    """This C compiler goes on only once the fork has been asked for."""
    (tmp_path / "cc").write_text(
        '#!/bin/sh\ntouch started\nread line < forking\ncc "$@" && touch finished\n'
    )
    (tmp_path / "cc").chmod(0o755)
    os.mkfifo(tmp_path / "forking")
    run(f"""
import os, signal, threading, time
os.chdir({str(tmp_path)!r})
os.environ["CC"], Y = "./cc", expected(X)
threading.Thread(target=lambda: layers(target="c")).start()
while not os.path.exists("started"):
    time.sleep(0.01)
open("forking", "w").close()
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(0 if os.path.exists("finished") and (layers()(X) == Y).all() else 1)
assert os.waitpid(child, 0)[1] == 0 and (layers()(X) == Y).all()
""")


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_dropping_a_module_releases_the_arena_of_every_thread_that_ran_it(target):
    run(f"""
from concurrent.futures import ThreadPoolExecutor
def with_arena_of(mib):
    x = te.placeholder((512,), name="x")
    wide = ops.broadcast_to(x, (512 * mib, 512)) + 1
    graph = plait.Graph([x], [ops.max(wide, axis=0)])
    module = plait.compile(graph, {target!r}, threads=1, disable=["fuse", "form_chains"])
    assert module.report["arena_bytes"] >> 20 == mib
    return module
x, other, small = np.zeros(512, np.float32), ThreadPoolExecutor(1), with_arena_of(1)
def call(module):
    assert (module(x) == 1).all() and (other.submit(module, x).result() == 1).all()
for mib in (64, 16, 16):  # malloc would keep the last of these.
    large = with_arena_of(mib)
    call(large)
    call(small)
    before = resident_kib()
    del large
    assert before - resident_kib() > 2 * (mib - 3) * 1024, (mib, before, resident_kib())
    call(small)
""")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets the bits of x86's MXCSR")
@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("born_in", [0, 0xC040])
def test_every_thread_computes_in_the_caller_s_floating_point_mode(target, born_in):
    run(f"""
import ctypes
libm, mode = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 2)()
def set_mode(bits):
    libm.fegetmode(mode)
    mode[1] = 0x1F80 | bits
    libm.fesetmode(mode)
a, b = te.placeholder((512, 3000), name="a"), te.placeholder((512, 3000), name="b")
module = plait.compile(plait.Graph([a, b], [a * b]), {target!r}, threads=3)
x = np.tile(np.float32([1e-30, 1e-40, 1.1, -1.1, 1.3]), (512, 600))
y = np.tile(np.float32([1e-10, 1e10, 1.7, 1.7, 1.9]), (512, 600))
set_mode({born_in})
module(x, y)
seen = set()
# The default, flush to zero, denormals are zero, then rounding down, up and to zero.
for bits in (0, 0x8000, 0x40, 0x2000, 0x4000, 0x6000, 0):
    set_mode(bits)
    product = (x * y).tobytes()
    seen.add(product)
    assert all(module(x, y).tobytes() == product for _ in range(20)), hex(bits)
assert len(seen) == 6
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
