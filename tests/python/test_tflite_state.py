"""Hidden state: LSTMs and resource variables, called, bound and emitted."""

import numpy as np
import pytest

import plait
from emitted import COMPILERS, GCC
from emitted_state import Emitted
from plait._internal import interpret
from tflite_builder import Operator, Tensor, constant, model_of, serialize, stream_litert
from tflite_lstm import lstm, stream_by_numpy

TARGETS = ["llvm", "c"]


@pytest.fixture
def save(tmp_path):
    def write(model):
        (tmp_path / "model.tflite").write_bytes(serialize(model))
        return tmp_path / "model.tflite"

    return write


def bound(module):
    """A function from one frame's inputs to its outputs, and the binding that it runs."""
    inputs, outputs = (
        {port.name: np.zeros(port.shape, port.dtype) for port in ports}
        for ports in (module.inputs, module.outputs)
    )
    binding = module.bind(inputs, outputs)

    def run(frame):
        for buffer, values in zip(inputs.values(), frame, strict=True):
            buffer[...] = values
        binding.run()
        return [buffer.copy() for buffer in outputs.values()]

    return run, binding


def assert_streams(run, frames, expected, tolerance=0):
    for frame, outputs in zip(frames, expected, strict=True):
        for actual, reference in zip(run(frame), outputs, strict=True):
            np.testing.assert_allclose(actual, reference, atol=tolerance, rtol=0, strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_dtln_stays_right_over_100_frames(published_model, target):
    path = published_model("dtln_int8.tflite")
    module = plait.compile(path, target)
    assert [(port.shape, port.dtype.name) for port in module.state] == 2 * [
        ((1, 128), "int8"),
        ((1, 128), "int16"),
    ]
    assert (len(module.inputs), len(module.outputs)) == (1, 1)
    random = np.random.default_rng(0)
    spectra = random.exponential(30 / np.sqrt(np.arange(1, 258)), (100, 1, 1, 1, 257))
    frames = (spectra.clip(0, 255) - 128).astype(np.int8)
    run, _ = bound(module)
    actual = np.array([run(frame) for frame in frames]) + 128.0
    expected = np.array(stream_litert(path.read_bytes(), frames)) + 128.0
    forgetful = np.array([[module(*frame)] for frame in frames]) + 128.0
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)
    assert np.linalg.norm(forgetful - expected) > 0.2 * np.linalg.norm(expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("is_asymmetric", [False, True])
def test_a_float_lstm_with_int8_weights(save, is_asymmetric, target):
    operator, frames = lstm(np.random.default_rng(0), "float32", 3)
    operator.inputs[1:9] = [constant(w.data * 80, "int8", 1 / 80) for w in operator.inputs[1:9]]
    operator.options["asymmetricQuantizeInputs"] = is_asymmetric
    path = save(model_of(operator))
    run, _ = bound(plait.compile(path, target))
    assert_streams(run, frames, stream_litert(path.read_bytes(), frames), 1e-5)


@pytest.mark.parametrize(
    ("dtype", "target", "options"),
    [
        ("float32", "llvm", {"steps": 5, "clip": 0.4}),
        ("float32", "c", {"steps": 3, "time_major": True}),
        ("int8", "llvm", {"steps": 5, "clip": 0.4}),
        ("int8", "c", {"steps": 3, "time_major": True, "cell_scale": 2.0**-13}),
        ("int8", "llvm", {"steps": 1, "cell_scale": 2.0**-10}),
        ("int16", "llvm", {"steps": 2}),
    ],
)
def test_lstm(save, dtype, target, options):
    operator, frames = lstm(np.random.default_rng(0), dtype, **options)
    path = save(model_of(operator))
    run, _ = bound(plait.compile(path, target))
    if dtype == "float32":
        assert_streams(run, frames, stream_litert(path.read_bytes(), frames), 1e-5)
    else:
        assert_streams(run, frames, stream_by_numpy(operator, frames))


def test_a_variant_of_the_lstm_is_refused_by_name(save):
    operator, _ = lstm(np.random.default_rng(0), "float32", steps=2)
    operator.inputs[10] = operator.inputs[12]
    with pytest.raises(NotImplementedError, match=r"LSTM node 0.*it has peepholes"):
        plait.load(save(model_of(operator)))


def handle(name):
    result = Tensor("resource", fields={"name": name})
    return Operator("VAR_HANDLE", [], result, "VarHandle", {"sharedName": name})


def accumulator(shape=(2, 3)):
    """Gives the last input, and a row of the running total, which starts as 0, 1, 2..."""

    def like_x():
        return Tensor("float32", shape)

    def initializer(name, values):
        variable = handle(name)
        return [
            variable,
            Operator("ASSIGN_VARIABLE", [variable.output, constant(values, "float32")], []),
        ]

    x, previous, old, new, final = (like_x() for _ in range(5))
    previous.fields["name"] = "previous"
    last, total, row = handle("last"), handle("total"), Tensor("float32", (1, *shape[1:]))
    operators = [
        Operator("CALL_ONCE", [], [], "CallOnce", {"initSubgraphIndex": 1}),
        last,
        total,
        Operator("READ_VARIABLE", [last.output], previous),
        Operator("READ_VARIABLE", [total.output], old),
        Operator("ADD", [old, x], new, "Add"),
        Operator("ASSIGN_VARIABLE", [last.output, x], []),
        Operator("ASSIGN_VARIABLE", [total.output, new], []),
        Operator("READ_VARIABLE", [total.output], final),
        Operator("GATHER", [final, Tensor("int32", (1,))], row, "Gather"),
    ]
    counting = np.arange(np.prod(shape)).reshape(shape)
    once = [*initializer("total", counting), *initializer("last", np.zeros(shape))]
    return model_of(*operators, outputs=[previous, row], second=once)


FRAMES = [[np.float32([[1, 2, 3], [5, 7, 9]]) * i, np.int32([i % 2])] for i in range(1, 6)]
BAD_FRAME = [FRAMES[0][0], np.int32([-1])]


@pytest.mark.parametrize("options", [{"target": "llvm"}, {"target": "c", "donate": "t4"}])
def test_calls_start_afresh_and_bindings_carry_on(save, options):
    path = save(accumulator())
    expected, module = stream_litert(path.read_bytes(), FRAMES), plait.compile(path, **options)
    assert [(port.name, port.nbytes) for port in module.state] == [("last", 24), ("total", 24)]
    (first, binding), (second, _) = bound(module), bound(module)
    assert_streams(first, FRAMES[:3], expected[:3])
    assert_streams(lambda frame: module(*map(np.copy, frame)), 2 * FRAMES[:1], 2 * expected[:1])
    assert_streams(second, FRAMES, expected)
    with pytest.raises(IndexError, match="out of range"):
        first(BAD_FRAME)
    assert_streams(first, FRAMES[3:], expected[3:])
    binding.reset()
    assert_streams(first, FRAMES, expected)


def test_the_interpreter_starts_from_the_initial_state(save):
    path = save(accumulator())
    expected = stream_litert(path.read_bytes(), FRAMES[:1])
    assert_streams(lambda frame: interpret(plait.load(path), frame), FRAMES[:1], expected)


def test_a_cut_keeps_the_variables_that_it_reads(save):
    path = save(accumulator())
    module = plait.compile(plait.load(path, outputs=["previous"]))
    assert [port.name for port in module.state] == ["last"]
    expected = [outputs[:1] for outputs in stream_litert(path.read_bytes(), FRAMES)]
    assert_streams(bound(module)[0], [frame[:1] for frame in FRAMES], expected)


def test_preprocessing_keeps_the_state(save):
    path = save(accumulator((1, 2, 2, 3)))
    images = np.random.default_rng(0).integers(256, size=(3, 1, 2, 2, 3), dtype=np.uint8)
    expected = stream_litert(path.read_bytes(), [[np.float32(x), np.int32([0])] for x in images])
    module = plait.compile(plait.preprocess(path, width=2, height=2))
    assert_streams(bound(module)[0], [[x, np.int32([0])] for x in images], expected, 1e-4)


def test_state_cannot_be_donated_or_go_to_a_runtime(save, tmp_path):
    path = save(accumulator())
    with pytest.raises(ValueError, match="received 'last' to donate"):
        plait.compile(path, donate="last")
    with pytest.raises(NotImplementedError, match="hidden state 'last' for the target 'nnapi'"):
        plait.emit(path, tmp_path / "out", target="nnapi")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "options", [{}, {"io_in_arena": True}, {"threads": 2, "weights_file": True, "donate": "t4"}]
)
def test_emitted_code_carries_the_state(save, tmp_path, target, options):
    path = save(accumulator())
    expected = stream_litert(path.read_bytes(), FRAMES)
    plait.emit(path, tmp_path / "out", target=target, **options)
    net = Emitted(tmp_path / "out", COMPILERS[len(options) % 2])
    net.reset()
    assert_streams(net, FRAMES[:3], expected[:3])
    with pytest.raises(IndexError):
        net(BAD_FRAME)
    assert_streams(net, FRAMES[3:], expected[3:])
    net.reset()
    assert_streams(net, FRAMES, expected)


def test_a_variable_does_not_take_the_place_of_an_input_in_the_arena(save, tmp_path):
    x, old, doubled, y = (Tensor("float32", (2, 3)) for _ in range(4))
    variable = handle("doubled")
    operators = [
        variable,
        Operator("READ_VARIABLE", [variable.output], old),
        Operator("NEG", [old], y),
        Operator("ADD", [x, x], doubled, "Add"),
        Operator("ASSIGN_VARIABLE", [variable.output, doubled], []),
    ]
    plait.emit(save(model_of(*operators, outputs=[y])), tmp_path / "out", io_in_arena=True)
    net, frames = Emitted(tmp_path / "out", GCC), [frame[:1] for frame in FRAMES]
    net.reset()
    assert "INPUT0_OFFSET" in net.facts
    assert_streams(net, frames, [[-2 * x] for (x,) in [[0 * frames[0][0]], *frames[:-1]]])
