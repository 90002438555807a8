"""Whole TFLite models, the options of `load`, old files and bad ones."""

import numpy as np
import pytest

import plait
import tflite_models
from emitted import CLANG, Program
from models import golden_path
from plait._cli import main
from plait._errors import InternalError
from tflite_builder import Operator, Tensor, constant, model_of, run_litert, schema, serialize

X = np.random.default_rng(1).integers(-128, 128, (1, 7, 6, 5), np.int8)


@pytest.fixture
def save(tmp_path):
    def write(model, name="model.tflite"):
        (tmp_path / name).write_bytes(model if isinstance(model, bytes) else serialize(model))
        return tmp_path / name

    return write


def conv(**options):
    return tflite_models.conv(np.random.default_rng(0), **options)


def network():
    """t0 -> CONV_2D -> t3 -> RESHAPE -> t5, with a free batch."""
    first = conv()
    first.inputs[0].fields["shapeSignature"] = [-1, 7, 6, 5]
    flat = Tensor("int8", (1, 294), first.output.scale, first.output.zero_point)
    return model_of(first, Operator("RESHAPE", [first.output, constant([-1, 294], "int32")], flat))


def tensor(model, index):
    return model.subgraphs[0].tensors[index]


def node(model, index):
    return model.subgraphs[0].operators[index]


@pytest.mark.parametrize("name", ["kws", "vww", "resnet8", "ad"])
def test_mlperf_tiny_gives_the_bytes_of_tflite_micro(published_model, name):
    module = plait.compile(published_model(f"{name}.tflite"))
    golden = np.load(golden_path(name))
    outputs = np.stack([module(x) for x in golden["inputs"]])
    np.testing.assert_array_equal(outputs, golden["outputs"], strict=True)


@pytest.fixture(params=["llvm", "c"])
def build(request, tmp_path):
    """From a model to a function of its input, and of outputs to shape its results as."""

    def on_llvm(path):
        module = plait.compile(path)
        return lambda x, _like: list(module.run({module.inputs[0].name: x}).values())

    def on_c(path):
        plait.emit(path, tmp_path)
        program = Program(tmp_path, CLANG, ["-O0"])  # Optimizing takes longer than running.
        return lambda x, like: program.run([x], like)

    return on_c if request.param == "c" else on_llvm


def test_uint8_mobilenet(published_model, build):
    path = published_model("mobilenet_v1_uint8.tflite")
    run = build(path)
    for seed in range(3):
        blocks = np.random.default_rng(seed).integers(256, size=(1, 8, 8, 3), dtype=np.uint8)
        image = blocks.repeat(16, 1).repeat(16, 2)
        (expected,) = run_litert(path.read_bytes(), [image])
        assert len(np.unique(expected)) > 3
        np.testing.assert_array_equal(*run(image, [expected]), expected, strict=True)


def test_blazeface_with_float16_weights(published_model, build):
    path = published_model("blazeface.tflite")
    image = np.random.default_rng(0).uniform(-1, 1, (1, 128, 128, 3)).astype(np.float32)
    expected = run_litert(path.read_bytes(), [image])
    for actual, reference in zip(build(path)(image, expected), expected, strict=True):
        assert np.linalg.norm(actual - reference) < 1e-5 * np.linalg.norm(reference)


def test_movenet_decodes_the_same_pose(published_model, build):
    path = published_model("movenet_int8.tflite")
    blocks = np.random.default_rng(0).integers(256, size=(1, 6, 6, 3), dtype=np.uint8)
    image = blocks.repeat(32, 1).repeat(32, 2)
    (expected,) = run_litert(path.read_bytes(), [image])
    np.testing.assert_array_equal(*build(path)(image, [expected]), expected, strict=True)


@pytest.mark.parametrize("name", ["NET.TFLITE", "net.TfLite"])
def test_the_extension_has_any_case(save, name):
    assert [x.shape for x in plait.load(str(save(network(), name))).inputs] == [X.shape]


def test_shapes_settle_a_free_batch(save):
    path, batch = save(network()), np.concatenate([X, ~X, X // 2])
    module = plait.compile(path, shapes={"t0": batch.shape})
    np.testing.assert_array_equal(module(batch), *run_litert(path.read_bytes(), [batch]))
    with pytest.raises(ValueError, match=r"\(1, 8, 6, 5\), expected \('\?', 7, 6, 5\)"):
        plait.load(path, shapes={"t0": (1, 8, 6, 5)})
    with pytest.raises(ValueError, match=r"no input named 'x'; its inputs are \['t0'\]"):
        plait.load(path, shapes={"x": X.shape})


def test_unsupported_operators_are_listed_together_and_can_be_cut_off(save):
    operators = [conv()]
    for code in ["UNIQUE", "Mine", "UNIQUE", "RFFT2D"]:
        operators.append(Operator(code, [operators[-1].output], Tensor("int8", (1, 7, 6, 7))))
    path = save(model_of(*operators))
    listed = r"model.tflite.*RFFT2D \(1 node\), UNIQUE \(2 nodes\), custom 'Mine' \(1 node\)"
    with pytest.raises(NotImplementedError, match=listed):
        plait.load(path)
    module = plait.compile(plait.load(path, outputs=["t3"]))
    np.testing.assert_array_equal(module(X), *run_litert(serialize(model_of(conv())), [X]))
    with pytest.raises(ValueError, match="no tensor named 'nothing'"):
        plait.load(path, outputs=["nothing"])


def test_the_header_has_the_scales_and_zero_points(save, tmp_path):
    plait.emit(save(network()), tmp_path / "out")
    lines = (tmp_path / "out" / "net.h").read_text().splitlines()
    macros = {words[1]: words[2] for words in map(str.split, lines) if len(words) > 2}
    for port, scale, zero_point in [("INPUT0", 0.05, -7), ("OUTPUT0", 0.04, -20)]:
        assert np.float32(macros[f"NET_{port}_SCALE"].strip("(f)")) == np.float32(scale)
        assert int(macros[f"NET_{port}_ZERO_POINT"].strip("()")) == zero_point


def _strip_names(model):
    for table in model.subgraphs[0].tensors:
        table.name = None


def _reshape_by_option(model):
    node(model, 1).inputs = [3]
    node(model, 1).builtinOptionsType = schema.BuiltinOptions.ReshapeOptions
    node(model, 1).builtinOptions = schema.ReshapeOptionsT()
    node(model, 1).builtinOptions.newShape = [1, -1]


QUIRKS = {
    "only the old code": lambda m: setattr(m.operatorCodes[0], "builtinCode", 0),
    "only the new code": lambda m: setattr(m.operatorCodes[0], "deprecatedBuiltinCode", 0),
    "bias along axis 3": lambda m: setattr(tensor(m, 2).quantization, "quantizedDimension", 3),
    "bias without scales": lambda m: setattr(tensor(m, 2), "quantization", None),
    "one zero point": lambda m: setattr(tensor(m, 1).quantization, "zeroPoint", [0]),
    "no zero points": lambda m: setattr(tensor(m, 1).quantization, "zeroPoint", None),
    "repeated name": lambda m: setattr(tensor(m, 3), "name", "t0"),
    "no names": _strip_names,
    "reshape by option": _reshape_by_option,
    "reshape by its result": lambda m: setattr(node(m, 1), "inputs", [3]),
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_quirks_of_old_files_change_nothing(save, quirk):
    model = network()
    (expected,) = run_litert(serialize(model), [X])
    QUIRKS[quirk](model)
    np.testing.assert_array_equal(plait.compile(save(model))(X), expected, strict=True)


def test_a_bias_of_minus_one_is_left_out(save):
    without, zeros = conv(), conv()
    without.inputs[2] = None
    zeros.inputs[2].data[:] = 0
    expected = run_litert(serialize(model_of(zeros)), [X])
    np.testing.assert_array_equal(plait.compile(save(model_of(without)))(X), *expected)


def _scales(index, scales):
    return lambda model: setattr(tensor(model, index).quantization, "scale", scales)


def _option(name, value):
    return lambda model: setattr(node(model, 0).builtinOptions, name, value)


CONV = "CONV_2D node 0, which makes 't3': .*"
FAULTS = {
    "schema version 4; expected 3": lambda m: setattr(m, "version", 4),
    "damaged": lambda m: setattr(node(m, 0), "inputs", [0, 99]),
    "not a whole": lambda m: setattr(m, "subgraphs", []),
    "a cycle: 't.' -> 't.' -> 't.'": lambda m: setattr(node(m, 0), "inputs", [5, 1, 2]),
    "'t0' has shape .* overflows": lambda m: setattr(tensor(m, 0), "shape", [2**31 - 1] * 4),
    "'t1' has shape .* negative": lambda m: setattr(tensor(m, 1), "shape", [-7, 3, 3, 5]),
    "earlier node defines 't3'": lambda m: m.subgraphs[0].operators.reverse(),
    "no outputs": lambda m: setattr(m.subgraphs[0], "outputs", []),
    "'t0' has type string": lambda m: setattr(tensor(m, 0), "type", schema.TensorType.STRING),
    "'t0' has zero point 300": lambda m: setattr(tensor(m, 0).quantization, "zeroPoint", [300]),
    CONV + "too few or too many": lambda m: setattr(node(m, 0), "inputs", [0]),
    CONV + "None, 't2'": lambda m: setattr(node(m, 0), "inputs", [0, -1, 2]),
    CONV + "'t0' has type int16": lambda m: setattr(tensor(m, 0), "type", schema.TensorType.INT16),
    CONV + "'t1' has 3 bytes, expected 315": lambda m: setattr(m.buffers[1], "data", [1, 2, 3]),
    CONV + "defines 't1'": lambda m: setattr(tensor(m, 1), "buffer", 0),
    CONV + "expected a constant": lambda m: setattr(m.subgraphs[0], "inputs", [0, 1]),
    CONV + r"weights of shape \(7, 5, 3, 3\)": lambda m: setattr(
        tensor(m, 1), "shape", [7, 5, 3, 3]
    ),
    CONV + r"a bias of int32 and shape \(6,\)": lambda m: setattr(tensor(m, 2), "shape", [6]),
    CONV + "2 scales, expected 1 or 7": _scales(1, [1, 2]),
    CONV + "expected positive ones": _scales(0, [np.nan]),
    CONV + "expected a single positive one": _scales(3, [0]),
    CONV + "give a multiplier of": _scales(3, [1e-30]),
    CONV + r"strides \[0, 1\]": _option("strideH", 0),
    CONV + "dilation 0": _option("dilationWFactor", 0),
    CONV + "fused activation TANH": _option("fusedActivationFunction", 4),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_file(save, message):
    model = network()
    FAULTS[message](model)
    with pytest.raises(plait.Error, match=f"model.tflite.*{message}"):
        plait.load(save(model))


def test_files_that_are_not_models(save, tmp_path):
    with pytest.raises(ValueError, match=r"model\.tflite' is not a TFLite model: it is empty"):
        plait.load(save(b""))
    with pytest.raises(ValueError, match=r"not a TFLite model: .* expected b'TFL3'"):
        plait.load(save(b"PK\3\4 an archive"))
    with pytest.raises(ValueError, match=r"model\.tflite' is a Git LFS pointer"):
        plait.load(save(b"version https://git-lfs.github.com/spec/v1\n"))
    with pytest.raises(FileNotFoundError, match=r"absent\.tflite"):
        plait.load(tmp_path / "absent.tflite")
    (tmp_path / "folder.tflite").mkdir()
    with pytest.raises(plait.Error, match=r"cannot read .*folder\.tflite"):
        plait.load(tmp_path / "folder.tflite")


def test_a_file_cut_anywhere_is_refused(save):
    content = serialize(network())
    for length in range(len(content.rstrip(b"\0"))):
        with pytest.raises(plait.Error, match=r"cut short|not a TFLite model"):
            plait.load(save(content[:length]))


@pytest.mark.parametrize("name", ["depthwise-int8", "dense-uint8", "pad-int8", "mean-int8"])
def test_a_damaged_byte_gives_a_graph_or_a_refusal(save, name):
    content, refused = tflite_models.case(name).model, 0
    random = np.random.default_rng(0)
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= int(random.integers(1, 256))
        try:
            plait.load(save(bytes(damaged)))
        except plait.Error as error:
            assert not isinstance(error, InternalError), position
            refused += 1
    assert 0 < refused < len(content)


def test_the_command_line_runs_a_model_and_verifies_it(save, tmp_path, capsys):
    path = save(network())
    np.save(tmp_path / "x.npy", X)
    run = ["run", str(path), "--input", f"t0={tmp_path}/x.npy", "--output", f"{tmp_path}/y.npz"]
    assert main(run) == 0
    expected = run_litert(path.read_bytes(), [X])
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["t5"], *expected)
    assert main(["verify", *run[1:4]]) == 0
    assert "agrees with LiteRT" in capsys.readouterr().out
