"""`plait.incremental` against the whole window, as NumPy, LiteRT and ONNX Runtime compute it."""

import pickle

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import emitted
import plait
from emitted_streams import run_in_turn
from plait import ops, te
from random_streams import random_network, random_signal

WINDOW = 48
FORMS = [
    {"cpu": "generic"},
    {"target": "llvm", "cpu": "native"},
    {"io_in_arena": True, "ram_limit": 1 << 20},
    {"disable": ["append_in_place", "fuse"]},
]


def pieces(signal, step, axis=1):
    return np.split(signal, signal.shape[axis] // step, axis)


def run_both_ways(graph, inputs, folder, form):
    stream = plait.compile(graph, threads=2).stream()
    results = np.stack([stream(x) for x in inputs])
    plait.emit(graph, folder, **form)
    np.testing.assert_array_equal(run_in_turn(folder, inputs, results[0]), results)
    return results


@pytest.mark.parametrize("seed", range(16))
def test_a_head_gives_the_latest_window(seed, tmp_path):
    random = np.random.default_rng(seed)
    network = random_network(random, WINDOW, int(random.integers(1, 3)), may_pad=False)
    network.add_head(random.choice(["dense", "pool"]))
    step = int(random.choice([1, 1, 2, 3, 4, 5]))
    signal = random_signal(random, network, step * (2 * WINDOW // step + 3))
    graph = plait.incremental(network.graph(), 1, step)
    results = run_both_ways(graph, pieces(signal, step), tmp_path, FORMS[seed % len(FORMS)])
    for run, result in enumerate(results):
        if (end := (run + 1) * step) >= WINDOW:
            np.testing.assert_array_equal(result, network(signal[:, end - WINDOW : end]))


@pytest.mark.parametrize("seed", range(100, 116))
def test_an_output_that_keeps_time_is_the_long_signals_after_its_delay(seed, tmp_path):
    random = np.random.default_rng(seed)
    window = 192
    network = random_network(random, window, 1, may_pad=True)
    step = network.rate * int(random.choice([1, 2, 3]))
    signal = random_signal(random, network, 3 * window)
    graph = plait.incremental(network.graph(), -3, step)
    results = run_both_ways(graph, pieces(signal, step), tmp_path, FORMS[seed % len(FORMS)])
    delay = graph.delays["y"]
    assert emitted.macros(tmp_path / "net.h")["OUTPUT0_DELAY"] == delay
    frames, first = np.concatenate(results, 1)[:, delay:], window // network.rate
    assert frames.shape[1] > 2 * first
    np.testing.assert_array_equal(frames[:, first:], network(signal)[:, first : frames.shape[1]])


def test_the_wake_word_model_is_exact_and_holds_its_state_once(published_model, tmp_path):
    path = published_model("wakeword.tflite")
    reference = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    reference.allocate_tensors()
    (source,), (result,) = reference.get_input_details(), reference.get_output_details()
    signal = np.random.default_rng(0).integers(-128, -60, (1, 70, 1, 40), np.int8)
    graph = plait.incremental(path, 1)
    results = run_both_ways(graph, pieces(signal, 1), tmp_path, {})
    for end in range(30, 71):
        reference.set_tensor(source["index"], signal[:, end - 30 : end])
        reference.invoke()
        np.testing.assert_array_equal(results[end - 1], reference.get_tensor(result["index"]))
    frames = 3 * 40 + (5 + 10 + 15) * 128
    assert frames <= emitted.macros(tmp_path / "net.h")["STATE_BYTES"] < frames + 64
    assert plait.compile(graph).report["macs"] < 50_000


def smoothed(x):
    return x[:, 2:] + 2 * x[:, 1:-1] + x[:, :-2]


def test_a_dequantized_signal_is_kept_narrow():
    x = te.placeholder((1, 12, 4), "int8", "x")
    y = smoothed((x.astype("int32") - 3).astype("float32") * 0.5).sum(axis=1)
    module = plait.compile(plait.incremental(plait.Graph([x], [y]), 1))
    assert (module.state[0].dtype, module.state[0].shape) == (np.int8, (3, 1, 4))
    stream = module.stream()
    signal = np.random.default_rng(0).integers(-99, 99, (1, 20, 4), np.int8)
    last = [stream(frame) for frame in pieces(signal, 1)][-1]
    np.testing.assert_array_equal(last, smoothed((signal[:, -12:] - 3.0) * 0.5).sum(axis=1))


def test_a_failed_run_a_reset_and_a_pickle_keep_the_stream_right():
    x, choice = te.placeholder((1, 6, 3), "float32", "x"), te.placeholder((1,), "int64", "choice")
    y = ops.take(smoothed(x).sum(axis=1), choice, axis=1)
    module = plait.compile(plait.incremental(plait.Graph([x, choice], [y]), 1))
    signal = np.random.default_rng(0).integers(-9, 9, (1, 20, 3)).astype(np.float32)
    stream, runs = pickle.loads(pickle.dumps(module)).stream(), []
    for _ in range(2):
        runs.append([])
        for frame in pieces(signal, 1):
            with pytest.raises(plait.Error, match="out of range"):
                stream(frame + 1000, np.int64([7]))
            runs[-1].append(stream(frame, np.int64([2])).item())
        stream.reset()
    expected = [smoothed(signal[:, end - 6 : end]).sum(axis=1)[0, 2] for end in range(6, 21)]
    assert runs[0] == runs[1]
    assert runs[0][5:] == expected


def causal_mean(x):
    image = x.transpose(0, 2, 1).reshape(1, 4, 1, 12)
    return ops.avg_pool2d(image, (1, 3), stride=1, padding=((0, 0), (2, 0)))[..., -1]


def causal_sum(mode):
    def model(x):
        wide, k = ops.pad(x, [(0, 0), (2, 0), (0, 0)], mode=mode), te.reduce_axis(3)
        return te.compute(x.shape, lambda n, t, c: te.sum(wide[n, t + k, c], axis=k))[:, -1]

    return model


@pytest.mark.parametrize(
    ("model", "reference"),
    [
        (causal_mean, lambda x: x[:, -3:].mean(axis=1)[..., None]),
        (causal_sum("edge"), lambda x: x[:, -3:].sum(axis=1)),
        (causal_sum("reflect"), lambda x: x[:, -3:].sum(axis=1)),
        (lambda x: ops.var(smoothed(x), axis=1), lambda x: smoothed(x).var(axis=1)),
        (
            lambda x: ops.concatenate([smoothed(x), x], axis=1),
            lambda x: np.concatenate([smoothed(x), x], axis=1),
        ),
    ],
    ids=["pool", "edge", "reflect", "variance", "joined"],
)
def test_edges_and_heads_that_have_an_exact_result(model, reference):
    x = te.placeholder((1, 12, 4), "float32", "x")
    stream = plait.compile(plait.incremental(plait.Graph([x], [model(x)]), 1)).stream()
    signal = np.random.default_rng(0).standard_normal((1, 20, 4), np.float32)
    results = [stream(frame) for frame in pieces(signal, 1)]
    expected = [reference(signal[:, end - 12 : end]) for end in range(12, 21)]
    np.testing.assert_allclose(results[11:], expected, rtol=1e-5, atol=1e-6)


def padded(x):
    return smoothed(ops.pad(x, [(0, 0), (1, 1), (0, 0)]))


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (lambda x: padded(x).sum(axis=1), (1,), r"padding of the layer '\w+' \(add\)"),
        (lambda x: smoothed(x - x.max(axis=1, keepdims=True)), (1,), r"\(max\) mixes all of time"),
        (lambda x: ops.softmax(x, 1), (1,), r"\(softmax\) mixes all of time"),
        (lambda x: ops.cumsum(x, 1), (1,), r"\(scan\) is a recurrence"),
        (lambda x: x @ x.transpose(0, 2, 1), (1,), r"\(matmul\) mixes all of time"),
        (lambda x: smoothed(x)[:, ::2], (1, 3), "expected a multiple of 2"),
        (smoothed, (3,), "received the axis 3"),
        (smoothed, (0,), "two frames or more"),
        (smoothed, (1, 0), "expected 1 to the window's 12"),
        (smoothed, (1, 13), "expected 1 to the window's 12"),
    ],
)
def test_refusals(model, arguments, message):
    x = te.placeholder((1, 12, 4), "float32", "x")
    with pytest.raises(plait.Error, match=message):
        plait.incremental(plait.Graph([x], [model(x)]), *arguments)


def test_a_padded_model_is_refused_by_its_layers_name(published_model):
    with pytest.raises(plait.Error, match=r"padding of the layer 'functional_1/activation/Relu"):
        plait.incremental(published_model("kws.tflite"), 1)
