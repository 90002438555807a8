"""Options as people type them, and arrays as they save them, give what the plain forms give."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import plait
from onnx_models import Builder, floats, run_onnxruntime, steps
from plait._cli import main
from plait._cli.arguments import make_parser

X = floats(1, 2, 4, 4)
TFLITE = Path(__file__).parents[2] / "docs" / "examples" / "model.tflite"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parsed(*options):
    return make_parser().parse_args(["compile", "net.onnx", "-o", "out", *options])


def save_conv(shape=None):
    builder = Builder()
    builder.node("Conv", builder.input(X, "x", shape), floats(3, 2, 3, 3), outputs=["y"])
    onnx.save(builder.model("y"), "net.onnx")
    return plait.compile("net.onnx", shapes={"x": X.shape})(X)


def save_identity(array, shape=None):
    builder = Builder()
    builder.node("Identity", builder.input(array, "x", shape), outputs=["y"])
    onnx.save(builder.model("y"), "net.onnx")


def save_difference():
    builder = Builder()
    builder.node("Sub", builder.input(X, "a"), builder.input(X, "b/c:0"), outputs=["y"])
    onnx.save(builder.model("y"), "net.onnx")


def result_of(*inputs, model="net.onnx", options=()):
    flags = [f"--input={text}" for text in inputs]
    assert main(["run", str(model), *flags, *options, "--output", "out.npz"]) == 0
    (result,) = np.load("out.npz").values()
    return result


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.fixture
def refusal(capsys):
    def call(*inputs):
        flags = [f"--input={text}" for text in inputs]
        assert main(["run", "net.onnx", *flags, "--output", "out.npz"]) == 1
        assert not Path("out.npz").exists()
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return call


# Options

SHAPES = {
    (1, 3, 224): [
        *("1x3x224", "1X3X224", "1 x 3 x 224", "1\N{MULTIPLICATION SIGN}3x224", "1*3*224"),
        *("1,3,224", "1, 3, 224", "1 3 224", "[1,3,224]", "(1, 3, 224)", "{1,3,224}", "[1x3x224]"),
        *("[1 3 224]", "[ 1, 3, 224, ]", "torch.Size([1, 3, 224])", "1,3,224\r"),
    ],
    (5,): ["5", "(5,)", "[5]"],
    (0, 16): ["0x16", "0,16"],
    (2, 0): ["2x0", "2,0"],
    (): ["", "()", "[]", "scalar"],
    (1, "max_length"): ["1,max_length", "[1, max_length]", "(1, 'max_length')"],
}


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_spellings_of_a_shape(shape):
    for text in SHAPES[shape]:
        assert parsed("--shape", f"a=b:0={text}").shape == [("a=b:0", shape)], text


def test_spaces_around_the_equals_sign():
    assert parsed("--shape", "x = (1, 3)").shape == [("x", (1, 3))]


@pytest.mark.parametrize(
    "text",
    ["1x1,024", "1x1,500", "1,024", "1,,3", "[1,3", "(1,3]", "-1,3", "1xN", "1.5", "1x", "1, 3 4"],
)
def test_a_shape_that_is_unclear(capsys, text):
    with pytest.raises(SystemExit, match=r"^2$"):
        parsed("--shape", f"x={text}")
    assert f"received 'x={text}', expected" in capsys.readouterr().err


SIZES = {
    65536: ["65536", "64K", "64k", "64KB", "64kB", "64 KiB", "0x10000", "65,536", "65_536 bytes"],
    3 << 19: ["1.5M", "1.5 MiB", "1536K"],
    2 << 30: ["2G", "2GB"],
    102: ["0.1K", "102B"],
    0: ["0", "0K"],
}


@pytest.mark.parametrize("size", SIZES)
def test_the_spellings_of_a_size(size):
    for text in SIZES[size]:
        assert parsed("--ram-limit", text).ram_limit == size, text


@pytest.mark.parametrize("text", ["", "K", "-1K", "1,5M", "1,500K", "64.000", "64Q", "64 kbit"])
def test_a_size_that_is_unclear(capsys, text):
    with pytest.raises(SystemExit, match=r"^2$"):
        parsed(f"--ram-limit={text}")
    assert f"received {text!r}, expected a number of bytes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "typed", "plain"),
    [
        ("--frame", "640X360:NV12", "640x360:nv12"),
        ("--crop", "(1, 2, 30, 40)", "1,2,30,40"),
        ("--mean", "[123.7, 116.3, 103.5]", "123.7,116.3,103.5"),
        ("--outputs", "a b, c,", "a b,c"),
        ("--cpu", "Cortex-M4", "cortex-m4"),
        ("--target", "LLVM", "llvm"),
    ],
)
def test_the_spellings_of_other_options(option, typed, plain):
    assert parsed(option, typed) == parsed(option, plain)


def test_a_path_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save_identity(X)
    np.save("x.npy", X)
    assert_same(result_of("x=~/x.npy"), X)


# One array

FORMS = {
    "float64": X.astype("f8"),
    "big-endian": X.astype(">f4"),
    "no batch": X[0],
    "two batches": X[None],
    "all at once": np.asfortranarray(X[0]).astype(">f8"),
}


@pytest.mark.parametrize("shape", [None, ["batch", 2, "height", "width"]], ids=["fixed", "free"])
@pytest.mark.parametrize("form", FORMS)
def test_the_forms_of_an_array(capsys, form, shape):
    expected = save_conv(shape)
    np.save("x.npy", FORMS[form])
    assert_same(result_of("x=x.npy"), expected)
    assert ("from float64 to float32" in capsys.readouterr().err) == (FORMS[form].itemsize == 8)
    assert main(["verify", "net.onnx", "--input", "x=x.npy"]) == 0


def test_a_missing_axis_with_a_shape_that_is_given():
    expected = save_conv(["batch", 2, "height", "width"])
    np.save("x.npy", X[0])
    assert_same(result_of("x=x.npy", options=["--shape", "x=[1,2,4,4]"]), expected)


def test_a_tflite_model_takes_them_too():
    module = plait.compile(TFLITE)
    (port,) = module.inputs
    x = steps(port.dtype, *port.shape)
    np.save("x.npy", x[0].astype(">i8"))
    assert_same(result_of(f"{port.name}=x.npy", model=TFLITE), module(x))


def test_frames_take_them_too():
    builder = Builder()
    model = builder.model(builder.node("Neg", builder.input(floats(1, 3, 4, 4))))
    onnx.save(model, "net.onnx")
    frames = steps(np.uint8, 1, 6, 8, 3)
    expected = plait.compile(plait.preprocess(model, width=8, height=6))(frames)
    np.savez("photo.npz", frames[0].astype(int))
    assert_same(result_of("photo.npz", options=["--frame", "8x6"]), expected)


@pytest.mark.parametrize(
    ("saved", "declared"),
    [((), (1, 1)), ((1,), ()), ((7, 5), (1, 7, 5, 1)), ((7, 5, 1), (1, 1, 7, 5))],
    ids=str,
)
def test_axes_of_one_in_a_fixed_shape(saved, declared):
    x = floats(*declared)
    save_identity(x)
    np.save("x.npy", x.reshape(saved))
    assert_same(result_of("x=x.npy"), x)


@pytest.mark.parametrize("declared", [None, ["batch", 2, 4, 4]], ids=["fixed", "free"])
@pytest.mark.parametrize("shape", [(4, 4, 2), (32,), (2, 1, 4, 4), (3, 1, 2, 4, 4)], ids=str)
def test_no_other_shape_is_forced_to_fit(refusal, shape, declared):
    save_identity(X, declared)
    np.save("x.npy", floats(*shape))
    assert f"'x': received shape {shape}, expected" in refusal("x=x.npy")


@pytest.mark.parametrize(
    ("values", "saved", "dtype"),
    [
        ([-(2**31), 2**31 - 1], "i8", "i4"),
        ([0, 255], "f8", "u1"),
        ([0, 255], "u1", "f4"),
        ([0, 1], "i8", "?"),
        ([0, 1], "?", "i8"),
        ([np.nan, -np.inf, 0.1, 65504], "f8", "f2"),
    ],
)
def test_values_that_the_type_holds(capsys, values, saved, dtype):
    expected = np.array(values, dtype)
    save_identity(expected)
    np.save("x.npy", np.array(values, saved))
    assert_same(result_of("x=x.npy"), expected)
    assert (
        f"converted 'x.npy' from {np.dtype(saved)} to {expected.dtype}" in capsys.readouterr().err
    )


@pytest.mark.parametrize(
    ("value", "dtype", "cause"),
    [
        (1e300, "f4", "the value 1e+300"),
        (70000, "f2", "the value 70000"),
        (0.5, "i1", "the value 0.5"),
        (np.nan, "i4", "the value nan"),
        (np.uint8(200), "i1", "the value 200"),
        (-1, "u8", "the value -1"),
        (2, "?", "the value 2"),
        (1j, "f4", "dtype complex128"),
        ("1", "f4", "dtype <U1"),
        ({}, "f4", "holds Python objects"),
    ],
)
def test_values_that_the_type_does_not_hold(refusal, value, dtype, cause):
    save_identity(np.zeros(1, dtype))
    np.save("x.npy", np.array([value]))
    message = refusal("x=x.npy")
    assert "'x.npy'" in message
    assert cause in message


def test_a_second_array_in_one_npy_is_not_dropped(refusal):
    save_identity(X)
    with Path("x.npy").open("wb") as file:
        np.save(file, X)
        np.save(file, X)
    assert "'x.npy' has more after its first array" in refusal("x=x.npy")


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_file_cut_short(refusal, save):
    save_identity(X)
    save(content := io.BytesIO(), X)
    for length in range(0, content.tell(), 17):
        Path("x").write_bytes(content.getvalue()[:length])
        assert "'x' is not a whole .np" in refusal("x=x")


def test_a_model_and_an_array_from_pipes():
    expected = save_conv()
    np.save("x.npy", X[0])
    ends = []
    for name in ("net.onnx", "x.npy"):
        reading, writing = os.pipe()
        os.write(writing, Path(name).read_bytes())
        os.close(writing)
        ends.append(reading)
    assert_same(result_of(f"x=/dev/fd/{ends[1]}", model=f"/dev/fd/{ends[0]}"), expected)
    for end in ends:
        os.close(end)


# Archives


@pytest.mark.parametrize("option", ["x=data.npz", "data.npz"])
@pytest.mark.parametrize("names", [["x"], ["arr_0"], ["image"], ["label", "x"]], ids=str)
def test_an_archive_for_one_input(names, option):
    expected = save_conv(["batch", 2, 4, 4])
    arrays = {name: {} if name == "label" else X[0].astype(">f8") for name in names}
    np.savez_compressed("data.npz", **arrays)
    assert_same(result_of(option), expected)
    assert main(["verify", "net.onnx", "--input", option]) == 0


def test_an_array_needs_a_name_only_among_several_inputs(refusal):
    save_difference()
    np.save("x.npy", X)
    assert "expected NAME=x.npy" in refusal("x.npy")
    expected = save_conv()
    assert_same(result_of("x.npy"), expected)


def test_archives_for_two_inputs(capsys):
    save_difference()
    a, b = X, floats(*X.shape, seed=1)
    np.savez("lr=1.npz", **{"b/c:0": b, "label": 7, "a": a})
    assert_same(result_of("lr=1.npz"), a - b)
    assert "not used as an input: 'label' in 'lr=1.npz'" in capsys.readouterr().err
    np.savez("ordered.npz", a, b)
    np.savez("a.npz", a=a)
    np.save("b.npy", b)
    for options in (["ordered.npz"], ["a.npz", "b/c:0=b.npy"], ["a=lr=1.npz", "b/c:0=lr=1.npz"]):
        assert_same(result_of(*options), a - b)
        assert capsys.readouterr().err == ""


def test_the_outputs_of_one_run_are_the_inputs_of_the_next():
    save_identity(X)
    np.save("x.npy", X)
    result_of("x=x.npy")
    Path("out.npz").rename("first.npz")
    assert_same(result_of("first.npz"), run_onnxruntime(onnx.load("net.onnx"), {"x": X})["y"])


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        ("pq", ["data.npz"], "holds the arrays ['p', 'q'], expected ['a', 'b/c:0']"),
        ("pq", ["a=data.npz"], "holds the arrays ['p', 'q'], expected ['a']"),
        ("p", ["data.npz"], "holds the arrays ['p'], expected ['a', 'b/c:0']"),
        ("ab", ["data.npz"], "gives ['a'], expected ['b/c:0'] too"),
        ("a", ["data.npz", "a=data.npz"], "names 'a' twice"),
    ],
)
def test_an_archive_that_leaves_a_doubt(refusal, names, options, cause):
    save_difference()
    np.savez("data.npz", **dict.fromkeys(names, X))
    assert cause in refusal(*options)


def test_another_kind_of_archive(refusal):
    save_identity(X)
    with zipfile.ZipFile("x.pt", "w") as archive:
        archive.writestr("x/data.pkl", "")
    assert "'x.pt' is a zip archive with no .npy file" in refusal("x=x.pt")
