"""The descriptions of CMSIS-NN and Gemmini, run against the stand-ins in standins/."""

import re
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import emitted
import plait
import tflite_models
from conftest import ROOT
from emitted import GCC, SANITIZERS, STRICT, execute
from models import golden_path
from plait import te
from tflite_builder import Operator, Tensor, constant, model_of, run_litert, serialize
from tflite_models import SAME, VALID, conv, dense, depthwise

STANDINS = Path(__file__).with_name("standins")
MANUAL = ROOT / "docs" / "cmsis-nn-and-gemmini.md"
TARGETS = ["c", "llvm"]
CONVOLVE, POINTWISE = "arm_convolve_s8", "arm_convolve_1x1_s8_fast"
FAST_DEPTHWISE, DEPTHWISE = "arm_depthwise_conv_wrapper_s8", "arm_depthwise_conv_s8"


@pytest.fixture(scope="module", autouse=True)
def library(tmp_path_factory):
    """The folder of libcmsis-nn.a, which the compiler finds as it would the real one."""
    folder = tmp_path_factory.mktemp("standins")
    execute(GCC, *STRICT, "-O2", "-fPIC", "-c", STANDINS / "cmsis_nn.c", cwd=folder)
    execute("ar", "rcs", "libcmsis-nn.a", "cmsis_nn.o", cwd=folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CPATH", str(STANDINS))
        patch.setenv("LIBRARY_PATH", str(folder))
        yield folder


def golden_cases(name):
    with np.load(golden_path(name)) as file:
        return file["inputs"], file["outputs"]


def run(module, *inputs):
    return np.asarray(module(*inputs))


def share(module):
    return module.report["offloaded_macs"] / module.report["macs"]


def random_int8(random, shape):
    return random.integers(-128, 128, shape, np.int8)


def layer_case(folder, random, *operators):
    """The model's file, an input, and TFLite's output."""
    model, x = serialize(model_of(*operators)), random_int8(random, operators[0].inputs[0].shape)
    (folder / "layer.tflite").write_bytes(model)
    if len(operators) == 1:
        return folder / "layer.tflite", x, tflite_models.expected_for(*operators, [x])
    return folder / "layer.tflite", x, run_litert(model, [x])[0]


def after_pad(layer, widths):
    """`layer`, with the edge of its input made by a PAD of `widths` rows and columns."""
    padded, widths = layer.inputs[0], [(0, 0), *widths, (0, 0)]
    shape = tuple(size - sum(width) for size, width in zip(padded.shape, widths, strict=True))
    x = Tensor("int8", shape, padded.scale, padded.zero_point)
    return Operator("PAD", [x, constant(widths, "int32")], padded), layer


def random_layer(random):
    """The operators of a convolution, a depthwise one or a dense layer."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    options = {"x_zero": pick(-128, -7, 0, 127), "y_zero": pick(-128, -20, 0, 96)}
    options |= {"activation": pick("none", "relu", "relu6"), "per_channel": pick(True, True, False)}
    kind = pick("conv", "conv", "depthwise", "depthwise", "dense")
    if kind == "dense":
        shape = (pick(1, 1, 2, 5), pick(3, 16, 37))
        return [dense(random, shape=shape, units=pick(2, 5, 16), bias=pick(True, False), **options)]

    if kind == "conv":
        groups = pick(1, 1, 1, 2)
        channels = groups * pick(1, 3, 4, 17)
        options |= {"groups": groups, "channels": groups * pick(2, 5, 8)}
    else:
        channels, options["multiplier"] = pick(1, 3, 4, 8, 132), pick(1, 1, 1, 2, 4)
    kernel = pick((1, 1), (3, 3), (3, 3), (1, 4), (3, 1), (2, 2), (5, 3))
    if kernel == (1, 1) and (kind == "depthwise" or channels == groups):
        kernel = (1, 2)  # A sum of one term is element-wise, and stays generated code.
    dilation = pick((1, 1), (1, 1), (1, 1), (2, 1), (2, 3))
    options |= {"kernel": kernel, "dilation": dilation, "stride": (pick(1, 1, 2, 3), pick(1, 1, 2))}
    padding = pick(SAME, SAME, VALID, "PAD")
    widths = random.integers(0, 5, (2, 2)) * (padding == "PAD")
    sizes = np.array([pick(1, 2, 5, 8), pick(1, 3, 6, 9)]) + widths.sum(axis=1)
    if padding != SAME:
        sizes = np.maximum(sizes, (np.array(kernel) - 1) * dilation + 1)
    shape = (pick(1, 1, 2), *sizes.tolist(), channels)
    layer = conv(random, shape=shape, padding=SAME if padding == SAME else VALID, **options)
    return after_pad(layer, widths.tolist()) if padding == "PAD" else [layer]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("accelerator", "name", "least"),
    [
        ("cmsis-nn", "kws", 0.99),
        ("cmsis-nn", "vww", 0.99),
        ("cmsis-nn", "resnet8", 0.99),
        ("cmsis-nn", "ad", 0.99),
        ("gemmini", "ad", 0.95),
    ],
)
def test_mlperf_tiny(published_model, accelerator, name, least, target):
    module = plait.compile(published_model(f"{name}.tflite"), target, accelerator=accelerator)
    assert least <= share(module) <= 1
    assert module.report["copied_bytes"] == 0
    assert accelerator in {kernel["device"] for kernel in module.report["kernels"]}
    for x, expected in zip(*golden_cases(name), strict=True):
        assert run(module, x).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", ["kws", "vww", "resnet8", "ad"])
def test_the_manual_gives_each_models_share(published_model, name):
    model = published_model(f"{name}.tflite")
    cmsis, gemmini = (plait.compile(model, accelerator=each) for each in ("cmsis-nn", "gemmini"))
    row = f"| `{name}` | {cmsis.report['macs']:,} | {share(cmsis):.1%} | {share(gemmini):.1%} |"
    assert row in MANUAL.read_text()
    for x, expected in zip(*golden_cases(name), strict=True):
        assert run(gemmini, x).tobytes() == expected.tobytes()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("accelerator", "name"), [("cmsis-nn", "kws"), ("gemmini", "ad")])
def test_emitted_files(published_model, tmp_path, accelerator, name, target):
    plait.emit(published_model(f"{name}.tflite"), tmp_path, target=target, accelerator=accelerator)
    calls = [tmp_path / "net_calls.c"] if target == "llvm" else []
    program = emitted.Program(tmp_path, flags=["-O1", *calls, STANDINS / "cmsis_nn.c"])
    for x, expected in zip(*golden_cases(name), strict=True):
        np.testing.assert_array_equal(program.run([x], [expected])[0], expected)
        assert program.status == 0


@pytest.mark.parametrize("seed", range(40))
def test_cmsis_nn_takes_random_layers(tmp_path, seed):
    random = np.random.default_rng(seed)
    model, x, expected = layer_case(tmp_path, random, *random_layer(random))
    module = plait.compile(model, TARGETS[seed % 2], accelerator="cmsis-nn")
    assert share(module) == 1
    np.testing.assert_array_equal(run(module, x), expected)


def padded_depthwise(widths, kernel, random):
    layer = depthwise(random, shape=(1, 9, 9, 4), kernel=kernel, padding=VALID)
    return after_pad(layer, widths)


CHOICES = {
    "dense": (dense, "arm_fully_connected_s8"),
    "one row": (
        partial(dense, shape=(1, 9), per_channel=True),
        "arm_fully_connected_per_channel_s8",
    ),
    "several rows": (partial(dense, per_channel=True), POINTWISE),
    "1x1": (partial(conv, kernel=(1, 1)), POINTWISE),
    "3x3": (conv, CONVOLVE),
    "1xN": (
        partial(conv, shape=(1, 1, 9, 4), kernel=(1, 4), stride=(1, 2), padding=VALID),
        CONVOLVE,
    ),
    "groups": (partial(conv, shape=(1, 5, 5, 6), channels=9, groups=3), CONVOLVE),
    "one channel": (partial(conv, shape=(1, 6, 6, 1), multiplier=8), CONVOLVE),
    "depthwise": (partial(depthwise, shape=(1, 6, 6, 8)), FAST_DEPTHWISE),
    "many channels": (partial(depthwise, shape=(1, 4, 4, 260), kernel=(2, 2)), FAST_DEPTHWISE),
    "odd channels": (depthwise, DEPTHWISE),
    "dilated": (partial(depthwise, shape=(1, 6, 6, 8), dilation=(2, 2)), DEPTHWISE),
    "multiplier": (partial(conv, shape=(1, 6, 6, 4), multiplier=2), DEPTHWISE),
    "padded middle": (partial(padded_depthwise, [(0, 0), (0, 2)], (3, 3)), DEPTHWISE),
    "padded window": (partial(padded_depthwise, [(4, 0), (0, 0)], (2, 2)), DEPTHWISE),
}


@pytest.fixture(scope="module")
def sanitized_standin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    execute(GCC, *STRICT, *SANITIZERS, "-c", STANDINS / "cmsis_nn.c", cwd=folder)
    return folder / "cmsis_nn.o"


@pytest.mark.parametrize("name", CHOICES)
def test_cmsis_nn_picks_a_function_and_stays_in_bounds(sanitized_standin, tmp_path, name):
    build, function = CHOICES[name]
    random = np.random.default_rng(0)
    built = build(random)
    model, x, expected = layer_case(
        tmp_path, random, *(built if isinstance(built, tuple) else [built])
    )
    plait.emit(model, tmp_path, accelerator="cmsis-nn")
    assert set(re.findall(r"(arm_\w+)\(&context", (tmp_path / "net.c").read_text())) == {function}
    program = emitted.Program(tmp_path, flags=[*SANITIZERS, sanitized_standin])
    np.testing.assert_array_equal(program.run([x], [expected])[0], expected)
    assert program.status == 0


def test_cmsis_nn_leaves_what_exceeds_16_bits(tmp_path):
    random = np.random.default_rng(0)
    layer = conv(random, shape=(1, 2, 66000, 2), channels=2, kernel=(2, 3))
    model, x, expected = layer_case(tmp_path, random, layer)
    module = plait.compile(model, accelerator="cmsis-nn")
    assert share(module) == 0
    assert "the library counts in 16 bits" in str(module.report["near_misses"])
    np.testing.assert_array_equal(run(module, x), expected)


@pytest.mark.parametrize("name", ["dense", "1x1", "3x3", "depthwise"])
def test_cmsis_nn_with_single_rounding_is_refused(tmp_path, name):
    random, flag = np.random.default_rng(0), "-DCMSIS_NN_USE_SINGLE_ROUNDING"
    model, x, expected = layer_case(tmp_path, random, CHOICES[name][0](random))
    plait.emit(model, tmp_path, accelerator="cmsis-nn")
    with pytest.raises(AssertionError, match="must be built without CMSIS_NN_USE_SINGLE_ROUNDING"):
        execute(GCC, flag, "-fsyntax-only", tmp_path / "net.c")
    # Only the library has the flag.
    execute(GCC, *STRICT, flag, "-c", STANDINS / "cmsis_nn.c", cwd=tmp_path)
    program = emitted.Program(tmp_path, flags=[tmp_path / "cmsis_nn.o"])
    program.run([x], [expected])
    assert program.status != 0


@pytest.mark.parametrize("accelerator", ["cmsis-nn", "gemmini"])
def test_float_layers_are_left(tmp_path, accelerator):
    (tmp_path / "layer.tflite").write_bytes(tflite_models.case("dense-float32").model)
    assert share(plait.compile(tmp_path / "layer.tflite", accelerator=accelerator)) == 0


SMALL_SUMS = {"shape": (40, 2), "units": 7, "largest": 1, "spread": 20}
RESCALINGS = {
    "left shift": {"gains": [1.3], **SMALL_SUMS},
    "left shifts": {"gains": [0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 5.3], **SMALL_SUMS},
    "ties": {"gains": 2.0 ** -np.arange(1, 8), **SMALL_SUMS},
    "shift of 30": {"gains": [9e-10], "spread": 2**31 - 2**20, "units": 40},
    "flushed": {"gains": [1e-11]},
    "no bias": {"bias": False},
    "one unit": {"shape": (9, 5), "units": 1},
}


@pytest.mark.parametrize("accelerator", ["cmsis-nn", "gemmini"])
@pytest.mark.parametrize("name", RESCALINGS)
def test_rescaling_is_exact(tmp_path, accelerator, name):
    random = np.random.default_rng(0)
    model, x, expected = layer_case(tmp_path, random, dense(random, **RESCALINGS[name]))
    module = plait.compile(model, accelerator=accelerator)
    assert share(module) == 1
    np.testing.assert_array_equal(run(module, x), expected)


def test_gemmini_takes_a_1x1_convolution(tmp_path):
    random = np.random.default_rng(0)
    model, x, expected = layer_case(tmp_path, random, conv(random, kernel=(1, 1)))
    module = plait.compile(model, accelerator="gemmini")
    assert (share(module), module.report["copied_bytes"]) == (1, 0)
    np.testing.assert_array_equal(run(module, x), expected)


def product_of_slices(a, b):
    return a[:, 3:36].astype("int32") @ b[:, 2:23].astype("int32")


@pytest.mark.parametrize("target", TARGETS)
def test_gemmini_multiplies_slices_where_they_are(target):
    random = np.random.default_rng(0)
    a, b = random_int8(random, (19, 40)), random_int8(random, (33, 25))
    module = plait.compile(emitted.graph_of(product_of_slices, a, b), target, accelerator="gemmini")
    assert [kernel["device"] for kernel in module.report["kernels"]] == ["gemmini"]
    assert module.report["copied_bytes"] == 0
    np.testing.assert_array_equal(run(module, a, b), product_of_slices(a, b))


@pytest.mark.parametrize("kind", ["slices", "dense", "own_rounding"])
def test_gemmini_on_linux_locks_its_operands_and_then_flushes(tmp_path, kind):
    random = np.random.default_rng(0)
    if kind == "slices":
        inputs = [random_int8(random, (19, 40)), random_int8(random, (33, 25))]
        model, expected = emitted.graph_of(product_of_slices, *inputs), product_of_slices(*inputs)
    else:
        model, *inputs, expected = layer_case(tmp_path, random, dense(random))
    is_exact = kind != "own_rounding"
    plait.emit(model, tmp_path, accelerator="gemmini" if is_exact else "gemmini:own_rounding")
    program = emitted.Program(tmp_path, flags=["-D__riscv"])
    (actual,) = program.run(inputs, [expected])
    assert program.status == 0
    np.testing.assert_allclose(actual.astype(int), expected, rtol=0, atol=0 if is_exact else 1)
    program = emitted.Program(tmp_path, flags=["-D__riscv", "-DSTANDIN_NO_LOCKS"])
    program.run(inputs, [expected])
    assert program.status != 0


def test_gemmini_without_int32_results_does_not_build(tmp_path):
    a = te.placeholder((4, 4), "int8", "a")
    b = te.placeholder((4, 4), "int8", "b")
    graph = plait.Graph([a, b], a.astype("int32") @ b.astype("int32"))
    plait.emit(graph, tmp_path, accelerator="gemmini")
    command = [GCC, "-DSTANDIN_NARROW_READS", "-fsyntax-only", tmp_path / "net.c"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert "cannot store int32 sums" in done.stderr


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("y_zero", "activation"), [(0, "none"), (0, "relu"), (-128, "relu"), (9, "none")]
)
def test_own_rounding_takes_halves_to_even(tmp_path, target, y_zero, activation):
    random = np.random.default_rng(0)
    options = {"gains": [0.25], "largest": 1, "spread": 20, "y_zero": y_zero}
    layer = dense(random, shape=(40, 3), activation=activation, **options)
    # Powers of two make the scale exactly a quarter.
    layer.inputs[0].scale, layer.output.scale = 1, 1
    layer.inputs[1].scale = layer.inputs[2].scale = np.float32([0.25])
    model, x, exact = layer_case(tmp_path, random, layer)
    _, w, bias = layer.inputs
    sums = (x.astype(int) - layer.inputs[0].zero_point) @ w.data.T + bias.data
    expected = np.rint(sums / 4 + y_zero).clip(y_zero if activation == "relu" else -128, 127)
    actual = run(plait.compile(model, target, accelerator="gemmini:own_rounding"), x)
    np.testing.assert_array_equal(actual, expected)
    assert np.abs(actual.astype(int) - exact).max() == 1


@pytest.mark.parametrize(
    "options", [{"per_channel": True}, {"activation": "relu"}, {"gains": [1.3], "largest": 1}]
)
def test_own_rounding_is_exact_where_gemmini_cannot_rescale(tmp_path, options):
    random = np.random.default_rng(0)
    model, x, expected = layer_case(tmp_path, random, dense(random, shape=(40, 3), **options))
    module = plait.compile(model, accelerator="gemmini:own_rounding")
    assert share(module) == 1
    assert "cpu" in {kernel["device"] for kernel in module.report["kernels"]}
    np.testing.assert_array_equal(run(module, x), expected)


def test_own_rounding_differs_on_ad_as_the_manual_says(published_model):
    module = plait.compile(published_model("ad.tflite"), accelerator="gemmini:own_rounding")
    assert {kernel["device"] for kernel in module.report["kernels"]} == {"gemmini"}
    inputs, outputs = golden_cases("ad")
    errors = np.abs(np.array([run(module, x) for x in inputs], int) - outputs)
    manual = " ".join(MANUAL.read_text().split())
    assert f"{np.count_nonzero(errors):,} of {errors.size:,} outputs then differ" in manual
    assert f"by at most {errors.max()}." in manual


@pytest.fixture(scope="module")
def misuse(library):
    execute(GCC, *STRICT, STANDINS / "misuse.c", "-lcmsis-nn", "-lm", "-o", library / "misuse")
    return lambda mistake: subprocess.run(
        [library / "misuse", mistake], capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("mistake", "condition"),
    [
        ("small_workspace", "context->size >= bytes"),
        ("zero_point", "input_offset"),
        ("wide_image", "fits_16_bits"),
        ("in_place", "apart"),
        ("strided_1x1", "stride"),
        ("small_depthwise_workspace", "context->size >= bytes"),
        ("depthwise_batch", "x_dims->n == 1"),
        ("odd_channels", "% 4 == 0"),
        ("padded_middle", "last.w"),
        ("no_kernel_sums", "kernel_sums &&"),
        ("wrong_kernel_sums", "kernel_sums[k]"),
        ("empty_matrix", "depth > 0"),
        ("short_stride", "a_stride >= depth"),
        ("relu_of_int32", "NO_ACTIVATION"),
        ("int32_on_the_cpu", "mode != CPU"),
        ("no_flush", "is_flushed"),
    ],
)
def test_the_standins_refuse(misuse, mistake, condition):
    assert misuse("none").returncode == 0
    refused = misuse(mistake)
    assert refused.returncode == 1
    assert condition in refused.stderr
