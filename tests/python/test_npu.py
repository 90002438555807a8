"""The tutorial's NPU, whose model faults on any overrun or early read, against TFLite's results."""

import re

import numpy as np
import onnx
import onnx.utils
import pytest
from onnxruntime import quantization

import emitted
import plait
import tflite_models as layers
from conftest import TUTORIAL
from cortex_m import Golden
from offloaded import TARGETS, assert_equal, run
from onnx_models import Builder, floats, run_onnxruntime
from plait._cli import main
from random_npus import Network, Npu, random_network, random_npu
from test_fixed_point import Calibration, conv

NPU = TUTORIAL / "npu.py"
FILTERS_APART = ("spad", "second", "spad", "spad")


def first_golden_case(published_model, name):
    golden = Golden.load(name)
    model = published_model(f"{name}.tflite")
    graph = plait.load(model)
    (x,), (y,) = graph.inputs, graph.outputs.values()
    return (
        model,
        [np.frombuffer(golden.inputs[0], np.int8).reshape(x.shape)],
        np.frombuffer(golden.outputs[0], np.int8).reshape(y.shape),
    )


def ops_on_cpu(report):
    return {op for each in report["kernels"] if each["device"] == "cpu" for op in each["ops"]}


def test_the_description_is_short():
    assert len(NPU.read_text().splitlines()) < 120


@pytest.mark.parametrize("target", TARGETS)
def test_resnet8_stays_on_the_chip(published_model, tmp_path, target):
    model, inputs, expected = first_golden_case(published_model, "resnet8")
    done = run(model, inputs, expected, Npu().write(tmp_path), target=target)
    assert ops_on_cpu(done.report) == {"layout", "softmax"}
    assert done.report["near_misses"] == []
    assert done.report["dma_bytes"] == done.dma_bytes <= 150_000
    assert done.report["arena_bytes"] <= plait.compile(model, target).report["arena_bytes"]


def test_an_add_in_the_convolutions_layout_moves_no_more_than_a_flat_one(published_model, tmp_path):
    case = first_golden_case(published_model, "resnet8")
    as_image = Npu().write(
        tmp_path,
        ('p.sizes("L")', 'p.sizes("H W C")'),
        ('shape, "int8", memory=spad', 'shape, "int8", **IMAGE'),
        ("def element(i):", "def element(*i):"),
        ("shape, element, memory=spad", "shape, element, **IMAGE"),
        ("$L", "$H * $W * $C"),
    )
    flat = plait.compile(case[0], accelerator=NPU).report["dma_bytes"]
    assert run(*case, as_image).dma_bytes <= flat


def arena_of(model, folder, **options):
    plait.emit(model, folder, cpu="cortex-m3", **options)
    return int(re.search(r"NET_ARENA_BYTES (\d+)", (folder / "net.h").read_text())[1])


def test_on_a_microcontroller_layers_are_joined_for_the_least_ram(published_model, tmp_path):
    model, inputs, expected = first_golden_case(published_model, "resnet8")
    assert arena_of(model, tmp_path) >= arena_of(model, tmp_path, accelerator=NPU)
    assert "npu_conv" in (tmp_path / "net.c").read_text()
    program = emitted.Program(tmp_path, flags=["-O1", "-I", TUTORIAL, TUTORIAL / "npu.c"])
    np.testing.assert_array_equal(program.run(inputs, [expected])[0], expected)


def test_a_limit_that_only_the_cpu_meets_leaves_the_accelerator_out(tmp_path, capsys):
    random, shape = np.random.default_rng(0), (1, 40, 40, 8)
    network = Network(random, shape)
    for _ in range(2):
        network.add(layers.conv(random, shape=shape, channels=8))
        network.add(layers.conv(random, shape=shape, multiplier=1))
    model, expected = network.write(tmp_path)
    limit = arena_of(model, tmp_path)
    assert arena_of(model, tmp_path, accelerator=NPU) > limit
    assert arena_of(model, tmp_path, accelerator=NPU, ram_limit=limit) <= limit
    assert_equal(emitted.Program(tmp_path).run([network.input], expected), expected)
    options = ["--target", "c", "--cpu", "cortex-m3", "--ram-limit", str(limit)]
    assert main(["explain", str(model), "--accelerator", str(NPU), *options]) == 0
    assert f"over the RAM limit of {limit}" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["ad", "resnet8"])
def test_a_matmul_alone_takes_dense_layers_and_windows(published_model, name):
    done = run(*first_golden_case(published_model, name), f"{NPU}:only_matmul")
    assert done.report["offloaded_macs"] >= 0.95 * done.report["macs"]


def test_a_ram_limit_keeps_windows_folded(published_model, tmp_path):
    model = published_model("resnet8.tflite")
    plait.emit(model, tmp_path, accelerator=f"{NPU}:only_matmul", cpu="cortex-m4", ram_limit=65536)
    assert "npu_matmul" in (tmp_path / "net.c").read_text()


def test_emitted_c_builds_strictly(published_model, tmp_path):
    plait.emit(published_model("resnet8.tflite"), tmp_path, accelerator=NPU)
    emitted.compile_strictly(tmp_path / "net.c", emitted.CLANG, "-I", TUTORIAL)


def qdq_resnet(folder, activation_type):
    b, same = Builder(17), {"pads": [1] * 4}

    def relu(x):
        return b.node("Relu", x)

    x = relu(conv(b, b.input(floats(1, 3, 32, 32), "x"), (16, 3, 3, 3), **same))
    x = b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], **same)
    for before, after in ((16, 16), (16, 32), (32, 64)):
        strides = [after // before] * 2
        y = relu(conv(b, x, (after, before, 3, 3), strides=strides, **same))
        y = conv(b, y, (after, after, 3, 3), **same)
        skip = x if before == after else conv(b, x, (after, before, 1, 1), strides=strides)
        x = relu(b.node("Add", y, skip))
    x = b.node("Flatten", b.node("GlobalAveragePool", x))
    model = b.model(b.node("Gemm", x, floats(10, 64), floats(10), transB=1))
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "float.onnx")
    paths = folder / "float.onnx", folder / "qdq.onnx"
    options = {"per_channel": True, "activation_type": activation_type}
    quantization.quantize_static(*paths, Calibration(b.feeds), **options)
    return onnx.shape_inference.infer_shapes(onnx.load(paths[1])), b.feeds


@pytest.mark.parametrize("kind", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
def test_each_layer_of_a_qdq_resnet_is_within_a_step(tmp_path, kind):
    model, feeds = qdq_resnet(tmp_path, kind)
    whole = plait.compile(model, accelerator=NPU)
    assert whole.report["offloaded_macs"] == whole.report["macs"]
    devices = [kernel["device"] for kernel in whole.report["kernels"]]
    assert (whole.report["near_misses"], set(devices[1:-1])) == ([], {"npu"})

    producers = {name: node for node in model.graph.node for name in node.output}
    names = [node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    (output,) = [each.name for each in model.graph.output]
    values = plait.compile(plait.load(model, outputs=[*names, output]), accelerator=NPU).run(feeds)
    np.testing.assert_array_equal(whole.run(feeds)[output], values[output])

    def sources(name):
        if name in names or name in feeds:
            return {name}
        return set().union(*map(sources, producers[name].input if name in producers else []))

    for name in names:
        given = {each: (values | feeds)[each] for each in sources(producers[name].input[0])}
        layer = onnx.utils.Extractor(model).extract_model(list(given), [name])
        assert abs(run_onnxruntime(layer, given)[name].astype(int) - values[name]).max() <= 1, name


@pytest.mark.parametrize(
    ("batch", "side", "channels", "filters", "stride"),
    [
        (1, 32, 16, 16, 1),
        (1, 32, 16, 32, 2),
        (1, 16, 32, 32, 1),
        (1, 16, 32, 64, 2),
        (1, 8, 64, 64, 1),
        (1, 56, 24, 40, 1),
        (2, 16, 16, 32, 1),
    ],
)
def test_a_convolution_hides_its_transfers(tmp_path, batch, side, channels, filters, stride):
    random, shape = np.random.default_rng(0), (batch, side, side, channels)
    network = Network(random, shape)
    network.add(layers.conv(random, shape=shape, channels=filters, stride=(stride, stride)))
    model, expected = network.write(tmp_path)
    totals = run(model, [network.input], expected, Npu().write(tmp_path)).calls("totals")[-1]
    assert totals["compute_cycles"] > totals["dma_cycles"]
    assert totals["cycles"] - totals["compute_cycles"] <= 0.2 * totals["dma_cycles"]


def one_conv(folder, npu, shape, **options):
    random = np.random.default_rng(0)
    network = Network(random, shape)
    network.add(layers.conv(random, shape=shape, **options))
    model, expected = network.write(folder)
    return run(model, [network.input], expected, npu.write(folder))


@pytest.mark.parametrize("limits", [{}, {"OW": 4}, {"OH OW": 32}], ids=str)
@pytest.mark.parametrize("results", ["spad", "main"])
def test_a_padded_window_in_main_memory_is_cut_only_into_whole_rows(tmp_path, results, limits):
    npu = Npu(places=("main", "spad", "spad", results), limits=limits)
    done = one_conv(tmp_path, npu, (1, 6, 6, 8), channels=8, kernel=(5, 5))
    assert ("npu" in done.devices) == ("OW" not in limits)


@pytest.mark.parametrize("is_async", [True, False])
def test_a_tile_with_room_for_one_buffer_is_taken(tmp_path, is_async):
    # Eight filters are 18,432 bytes.
    done = one_conv(tmp_path, Npu(is_async=is_async), (1, 4, 3, 256), channels=24)
    assert done.report["offloaded_macs"] == done.report["macs"]
    assert done.report["dma_bytes"] == done.dma_bytes


def test_a_near_miss_names_the_memory_that_is_full(tmp_path):
    npu = Npu(second_bytes=2000, places=FILTERS_APART)
    assert one_conv(tmp_path, npu, (1, 6, 6, 32), channels=16).reasons == (
        "even its smallest tile (OH=1, OW=1, F=8, KH=3, KW=3, C=32) does not fit the memory "
        f"'second' of 2000 bytes: it needs {8 * 9 * 32}, with {8 * 9 * 32} for 'w'"
    )


@pytest.mark.parametrize("shape", [(1, 6, 6, 8), (1, 48, 48, 16), (3, 9, 9, 8)], ids=str)
@pytest.mark.parametrize("target", TARGETS)
def test_the_cpu_works_beside_a_call_in_the_scratchpad(tmp_path, target, shape):
    random = np.random.default_rng(0)
    network = Network(random, shape)
    x = network.last
    y = network.add(layers.conv(random, shape=shape, channels=8))
    network.add(layers.unary("LOGISTIC", random, y=(1 / 256, -128), shape=shape), x)
    model, expected = network.write(tmp_path, y)
    done = run(model, [network.input], expected, Npu().write(tmp_path), target=target)
    start, wait = (i for i, device in enumerate(done.devices) if device == "npu")
    assert ["sigmoid"] in [kernel["ops"] for kernel in done.report["kernels"][start:wait]]


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_on_random_npus(tmp_path, seed):
    random = np.random.default_rng(seed)
    npu, network = random_npu(random), random_network(random)
    inner = network.operators[random.integers(len(network.operators) - 1)].output
    model, expected = network.write(tmp_path, *([inner] if seed % 3 == 0 else []))
    done = run(model, [network.input], expected, npu.write(tmp_path))
    assert done.report["dma_bytes"] == done.dma_bytes


@pytest.mark.parametrize("seed", range(32))
def test_random_windows_in_main_memory_under_random_limits(tmp_path, seed):
    """The images are so small that one tile's window may span all of an axis."""
    random = np.random.default_rng(seed)
    sides, kernel = random.integers(3, 8, 2).tolist(), random.integers(3, 6, 2).tolist()
    npu = random_npu(random)
    limits = {str(random.choice(["OH", "OW", "OH OW"])): int(random.integers(2, 7))}
    npu = npu._replace(places=("main", *npu.places[1:]), limits=limits)
    one_conv(tmp_path, npu, (1, *sides, 2 * npu.block), channels=npu.block, kernel=kernel)


@pytest.fixture
def residual(tmp_path):
    random, shape = np.random.default_rng(0), (1, 6, 6, 8)
    network = Network(random, shape)
    x = network.last
    y = network.add(layers.conv(random, shape=shape, channels=8))
    network.add(layers.add(random, shapes=(shape, shape)), y, x)
    network.add(layers.max_pool(random, shape=shape))
    return str(network.write(tmp_path)[0])


def test_verify_passes_a_true_description(residual, capsys):
    assert main(["verify", residual, "--accelerator", str(NPU)]) == 0
    assert "all 3 offloaded layers agree" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("right", "wrong", "primitive"),
    [
        ("$x, $x_zero", "$x, 0", "conv"),
        ("$b, $b_zero", "$b, $a_zero", "add"),
        ("NPU_MAX", "NPU_AVERAGE", "max_pool"),
    ],
)
def test_verify_names_the_first_wrong_primitive(
    residual, tmp_path, capsys, right, wrong, primitive
):
    file = Npu().write(tmp_path)
    file.write_text(file.read_text().replace(right, wrong))
    assert main(["verify", residual, "--accelerator", str(file)]) == 1
    assert f"the primitive '{primitive}' disagrees" in capsys.readouterr().err


def test_the_page_draws_each_memory(residual, tmp_path):
    npu, page = Npu(second_bytes=4096, places=FILTERS_APART).write(tmp_path), tmp_path / "page.html"
    assert main(["explain", residual, "--accelerator", str(npu), "--html", str(page)]) == 0
    for memory, capacity in (("spad", "32.0 KiB"), ("second", "4.0 KiB")):
        drawing = page.read_text().split(f"What {memory} holds")[1].split("</svg>")[0]
        assert re.findall(r'class="address">([^<]*)', drawing)[-1] == capacity
