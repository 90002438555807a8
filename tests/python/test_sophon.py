"""The Sophon stub, against the stand-in in standins/sophon."""

import copy
import functools
import shutil

import numpy as np
import onnx
import pytest

import plait
import runtime_models
from emitted import CLANG, SANITIZERS, execute
from onnx_models import Builder, floats, run_onnxruntime
from preprocess_oracle import prepared
from standins.sophon.tpu_mlir import make_bmodels, run_script
from stubs import HARNESS, STANDINS, Stub, compiled

SOPHON = STANDINS / "sophon"
MODES = ["soc", "pcie"]
CHIPS = ["bm1684x", "bm1684"]


@functools.cache
def library(name):
    return compiled(SOPHON / f"{name}.cpp", f"-I{STANDINS}")


def build(folder, graph, caller="caller.c", **options):
    plait.emit(graph, folder, target="sophon", name="net", **options)
    libraries = map(library, ["bmlib", "bmrt", "bmcv"])
    return Stub(folder, graph, [SOPHON / caller], [SOPHON], ["-DNET_BMCV"], libraries)


def on(stub, mode="soc", chip="bm1684x", ranges=(), **environment):
    """With fresh bmodels, and the settings of device.h and caller.c."""
    make_bmodels(stub.folder, chip, *ranges)
    settings = {"SOPHON_MODE": mode, "SOPHON_CHIP": chip} | environment
    stub.environment = {name: str(value) for name, value in settings.items()}
    return stub


def edit_bmodel(stub, old, new):
    path = stub.folder / "net_0.bmodel"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def assert_right(stub, case, runs=2, mode="own", frames=None, tolerance=1e-5):
    inputs = [case.inputs(seed) for seed in range(runs)]
    result = stub.run(inputs, mode)
    for given, outputs in zip(inputs, result.outputs, strict=True):
        for actual, expected in zip(outputs, case.expected(given), strict=True):
            np.testing.assert_allclose(actual[:frames], expected[:frames], 1e-5, tolerance)
    assert result.allocations == 0
    return result


def convolution(side, frames=4):
    """Keeps its input's size, and no result is larger than the largest input."""
    b, weights = Builder(), floats(2, 3, 3, 3)
    weights /= np.abs(weights).sum(axis=(1, 2, 3), keepdims=True)
    return b.model(b.node("Conv", b.input(floats(frames, 3, side, side)), weights, pads=[1] * 4))


def oracle(model):
    name = model.graph.input[0].name
    return lambda inputs: list(run_onnxruntime(model, {name: inputs[0]}).values())


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    model = convolution(8)
    case = runtime_models.Case(plait.load(model), oracle(model))
    return build(tmp_path_factory.mktemp("a batch's"), case.graph), case


INPUT_BYTES, OUTPUT_BYTES = 4 * 3 * 64 * 4, 4 * 2 * 64 * 4


# These differ at their edges. What lies between is left to test_onnx_writer.py.
@pytest.mark.parametrize(
    ("name", "generator"),
    [("batch_of_4", "c"), ("pools", "llvm"), ("attention", "c"), ("channels_last", "llvm")],
)
def test_networks_agree_with_their_oracle(tmp_path, name, generator):
    case = runtime_models.case(name, tmp_path)
    stub = build(tmp_path, case.graph, generator=generator)
    for mode, buffers in zip(MODES, ["own", "mine"], strict=True):
        assert_right(on(stub, mode), case, mode=buffers)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("frames", [4, 3])
def test_100_batches_move_only_their_frames_and_only_over_pcie(batch, mode, frames):
    stub, case = batch
    result = assert_right(on(stub, mode, CALLER_FRAMES=frames), case, 100, "halves", frames)
    each = (INPUT_BYTES + OUTPUT_BYTES) // 4 * frames
    assert result.copied == (100 * each if mode == "pcie" else 0)


@pytest.mark.parametrize("mode", MODES)
def test_a_bmodel_without_buffers_of_its_own_costs_a_copy_on_the_device(batch, mode):
    stub, case = batch
    edit_bmodel(on(stub, mode), ' 1 "', ' 0 "')
    copies = 2 if mode == "pcie" else 1
    assert assert_right(stub, case, 1).copied == copies * (INPUT_BYTES + OUTPUT_BYTES)
    assert "bm_malloc_device_byte" in stub.fail_each_call()


def test_a_late_launch_keeps_its_memory_until_it_has_finished(batch):
    stub = on(batch[0], "pcie")
    late = "bm_thread_sync returned 2 (failure)"
    still = "bm_handle_sync returned 2 (failure): the device has not finished a run that failed"
    assert stub.run_twice(SOPHON_STALLS=1) == [late, "ran", "released"]
    assert stub.run_twice(SOPHON_STALLS=2) == [late, still, "released"]
    assert stub.run_twice(SOPHON_STALLS=3) == [late, still, "kept"]


def test_another_thread_may_wait(batch):
    stub, case = batch
    assert_right(on(stub, CALLER_THREAD=1), case, mode="halves")
    assert "bm_handle_sync" in stub.fail_each_call()


@pytest.mark.parametrize("generator", ["c", "llvm"])
def test_int8_edges_take_the_bmodels_scales_and_sign(tmp_path, generator):
    b, weights = Builder(), floats(2, 3, 3, 3)
    weights /= np.abs(weights).sum(axis=(1, 2, 3), keepdims=True)
    x = b.node("Abs", b.node("Sin", b.input(floats(4, 3, 8, 8))))
    model = b.model(b.node("Relu", b.node("Conv", x, weights, pads=[1] * 4)))
    case = runtime_models.Case(plait.load(model), oracle(model))
    stub = build(tmp_path, case.graph, generator=generator, device_dtype="int8")
    for mode in MODES:
        for ranges in [((-1, 1.5), (0, 1)), ((0, 1), (-0.5, 1))]:
            half_steps = sum(high - low for low, high in ranges) / 255 / 2
            on(stub, mode, ranges=ranges, CALLER_FRAMES=3)
            result = assert_right(stub, case, 3, "halves", 3, half_steps)
            assert result.copied == (3 * 3 * (3 + 2) * 64 if mode == "pcie" else 0)

    edit_bmodel(stub, "\n2 ", "\n0 ")
    assert "is float32, expected int8 or uint8" in stub.creation_error()
    edit_bmodel(on(stub, ranges=ranges), "\n3 255.0", "\n3 0")
    assert "has the scale 0, expected a positive number" in stub.creation_error()
    with pytest.raises(AssertionError, match="received the mode F32, expected INT8"):
        run_script(tmp_path, "bm1684x", "f32")
    with pytest.raises(AssertionError, match="INT8 needs a folder of samples"):
        run_script(tmp_path, "bm1684x", "INT8")


def test_several_subgraphs_take_one_transfer_each_way_and_survive_each_failure(tmp_path):
    case = runtime_models.case("crossings", tmp_path)
    stub = build(tmp_path, case.graph)
    subgraphs = len(list(tmp_path.glob("net_*.onnx")))
    assert subgraphs > 1
    for mode in MODES:
        assert_right(on(stub, mode), case)
    shared = {"bm_dev_request", "bm_get_misc_info", "bm_thread_sync", "bmrt_create"}
    shared |= {"bmrt_load_bmodel", "bmrt_get_network_info", "bmrt_launch_tensor_ex"}
    cache = {"bm_mem_mmap_device_mem", "bm_mem_flush_device_mem", "bm_mem_invalidate_device_mem"}
    assert on(stub, "soc").fail_each_call() == shared | cache
    assert on(stub, "soc", SOPHON_THROWS=1).fail_each_call() == shared | cache
    assert on(stub, "pcie").fail_each_call() == shared | {"bm_memcpy_s2d", "bm_memcpy_d2s"}

    # The harness opens the model, which clears each port, and runs it twice.
    rows = [line.split("\t") for line in stub._execute("failures").splitlines()]
    calls = [call for call, _, _ in rows]
    graphs = [onnx.load(path).graph for path in tmp_path.glob("net_*.onnx")]
    ports = sum(len(graph.input) + len(graph.output) for graph in graphs)
    assert calls.count("bm_memcpy_s2d") == ports + 2 * subgraphs
    assert calls.count("bm_memcpy_d2s") == 2 * subgraphs
    assert all(call in message for call, _, message in rows)


def test_frames_that_the_model_mixes_are_not_cut(tmp_path):
    b = Builder()
    x = runtime_models.conv(b, b.input(floats(4, 3, 8, 8)), 3, 2)
    graph = plait.load(b.model(b.node("Sub", x, b.node("ReduceMean", x, axes=[0]))))
    with pytest.raises(AssertionError, match="received 3 frames, but the model has no batch"):
        on(build(tmp_path, graph), CALLER_FRAMES=3).run([[floats(4, 3, 8, 8)]], "halves")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("plait_0_", "plait_0_f", "is of another model or of other weights"),
        ("bm1684x", "bm1684", "damaged, too large, or for another chip"),
        ("4 4 3 8 8", "4 1 3 8 8", "has the shape 1x3x8x8, expected 4x3x8x8"),
        ("4 4 2 8 8", "2 4 128", "has the shape 4x128, expected 4x2x8x8"),
        ("\n0 1 0", "\n1 1 0", "is float16, expected float32"),
        (" 1 1\n", " 1 0\n", "has 0 outputs, expected 1"),
    ],
)
def test_a_wrong_bmodel_is_named(batch, old, new, message):
    stub = on(batch[0])
    edit_bmodel(stub, old, new)
    error = stub.creation_error()
    assert message in error
    assert "net_0.bmodel" in error


def test_other_weights_give_another_name(tmp_path):
    for seed in range(2):
        b = Builder()
        model = b.model(b.node("Conv", b.input(floats(1, 3, 8, 8)), floats(2, 3, 3, 3, seed=seed)))
        plait.emit(model, tmp_path / str(seed), target="sophon", name="net")
    assert len({path.read_text() for path in tmp_path.glob("*/net_subgraphs.txt")}) == 2


def test_mistakes_of_the_caller_are_named(batch):
    stub, case = batch
    assert "driver is not loaded" in on(stub, "absent").creation_error()
    assert "no device with this device_id" in on(stub, CALLER_DEVICE=2).creation_error()
    assert "plait.preprocess" in on(stub, CALLER_IMAGES="").creation_error()
    assert f"{INPUT_BYTES + 1} bytes, expected {INPUT_BYTES}" in on(stub).misuse_errors()[0]
    for frames in (0, 5):
        with pytest.raises(AssertionError, match=f"received {frames} frames, expected 1 to 4"):
            on(stub, CALLER_FRAMES=frames).run([case.inputs()], "halves")
    (stub.folder / "net_0.bmodel").unlink()
    assert "net_0.bmodel (No such file or directory): make it with" in stub.creation_error()


YUV420P, NV12, COMPRESSED = 0, 3, 15
NORMAL = {"mean": (120, 100, 80), "std": (140, 160, 180)}  # Results lie within 1 of 0.
CAMERAS = {
    "cropped": {"format": "bgr", "crop": (6, 2, 40, 30), **NORMAL},
    "letterbox": {"format": "nv12", "channels": "bgr", "letterbox": True, "fill": 114, **NORMAL},
    "unsigned": {"letterbox": True, "fill": 30, "std": (255, 260, 270)},
}


class Camera:
    """A convolution behind preprocessing, whose frames reach the stub as bm_images."""

    def __init__(self, folder, steps, side=20, device_dtype=None, width=48, height=40, frames=4):
        model = convolution(side, frames)
        self.steps, self.side = {"width": width, "height": height, **steps}, side
        self.graph = plait.preprocess(model, **self.steps)
        self.stub = build(folder, self.graph, device_dtype=device_dtype)
        self._network = oracle(model)

    def inputs(self, seed=0):
        return [np.random.default_rng(seed).integers(0, 256, self.graph.inputs[0].shape, np.uint8)]

    def expected(self, inputs):
        images = [prepared(frame, (self.side, self.side), **self.steps) for frame in inputs[0]]
        return self._network([np.float32(images).transpose(0, 3, 1, 2)])

    def on(self, mode, chip, frames=4, ranges=(), **changes):
        """`changes` are to caller.c's images."""
        width, height = self.steps["width"], self.steps["height"]
        code = {"nv12": NV12, "rgb": 10, "bgr": 11}[self.steps.get("format", "rgb")]
        row = width if code == NV12 else 3 * width
        images = {"format": code, "width": width, "height": height, "row": row}
        images |= {"stride": -(-row // 64) * 64, "heaps": 6, "offset": 0, "device": 0} | changes
        self.upload = self.graph.inputs[0].size // row * images["stride"]
        text = " ".join(map(str, images.values()))
        return on(self.stub, mode, chip, ranges, CALLER_IMAGES=text, CALLER_FRAMES=frames)


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    @functools.cache
    def make(name, device_dtype=None):
        return Camera(tmp_path_factory.mktemp(name), CAMERAS[name], device_dtype=device_dtype)

    return make


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(("mode", "frames"), [("soc", 4), ("pcie", 3)])
@pytest.mark.parametrize(
    ("name", "ranges"),
    [
        ("cropped", ()),
        ("letterbox", ()),
        ("letterbox", ((-1, 1.5), (-1, 1))),
        ("unsigned", ((0, 1), (-1, 1))),
    ],
)
def test_bmcv_writes_the_devices_input(camera, name, ranges, mode, frames, chip):
    made = camera(name, "int8" if ranges else None)
    stub, runs = made.on(mode, chip, frames, ranges), 100 if name == "cropped" else 2
    # BM1684 rounds the resized pixels to bytes. The oracle has more digits of NV12's matrix.
    levels = 0.5 * (chip == "bm1684") + 0.1 * (name == "letterbox")
    tolerance = 1e-5 + levels / 140 + sum(high - low for low, high in ranges) / 255 / 2
    result = assert_right(stub, made, runs, "halves", frames, tolerance)
    outputs = frames * 2 * 20 * 20 * (1 if ranges else 4) if mode == "pcie" else 0
    assert result.copied == runs * (made.upload + outputs)
    assert_right(stub, made, tolerance=tolerance)  # The CPU's way stays open.


# BM1684X crops a compressed frame by blocks, and BM1684 any YUV frame to even sides.
CROPS = {
    "on the blocks": (96, 40, (32, 2, 80, 38)),
    "left": (96, 40, (16, 2, 64, 38)),
    "top": (96, 40, (32, 3, 80, 39)),
    "width": (96, 40, (32, 2, 73, 38)),
    "height": (96, 40, (32, 2, 80, 37)),
    "odd, in the far corner": (90, 42, (37, 5, 90, 42)),
    "a whole frame that ends within a block": (54, 30, None),
}


@pytest.mark.parametrize("name", CROPS)
def test_bmcv_takes_any_crop_of_a_decoders_frame(tmp_path, name):
    width, height, crop = CROPS[name]
    steps = {"format": "nv12", "crop": crop, "letterbox": True, "fill": 114, **NORMAL}
    made = Camera(tmp_path, steps, side=32, width=width, height=height)
    is_odd = crop is not None and any((crop[i + 2] - crop[i]) % 2 for i in (0, 1))
    for chip in CHIPS:
        # BM1684 rounds to bytes once more on the way to an odd crop.
        levels = 0.1 + 0.5 * (1 + is_odd) * (chip == "bm1684")
        for mode, code in [
            ("soc", COMPRESSED),
            ("pcie", COMPRESSED),
            ("soc", NV12),
            ("pcie", YUV420P),
        ]:
            stub = made.on(mode, chip, format=code)
            assert_right(stub, made, mode="halves", tolerance=1e-5 + levels / 140)


def test_a_vpp_that_is_out_of_reach_is_named(camera):
    stub = camera("letterbox").on("soc", "bm1684x")
    stub.environment["SOPHON_NO_VPP"] = "1"
    assert "needs to read and write /dev/bm-vpp" in stub.creation_error()


def test_bmcv_survives_each_failure(tmp_path):
    steps = {"format": "nv12", "crop": (3, 1, 40, 30), **NORMAL}
    made = Camera(tmp_path, steps, frames=5)  # The TPU normalizes four at a time.
    both = {"bmcv_image_vpp_basic", "bm_image_get_format_info"}
    calls = made.on("soc", "bm1684x", 5, format=COMPRESSED).fail_each_call()
    assert both | {"bmcv_image_csc_convert_to"} <= calls
    stub = made.on("pcie", "bm1684", 5)
    assert_right(stub, made, mode="halves", tolerance=1e-5 + 1.1 / 140)
    calls = stub.fail_each_call(optional=["bm_get_profile"])
    assert both | {"bmcv_image_convert_to", "the command of bmcv_image_convert_to"} <= calls


@pytest.mark.parametrize(
    ("chip", "changes", "message"),
    [
        ("bm1684x", {"height": 38}, "image 0 is 48x38, expected 48x40"),
        ("bm1684x", {"device": 1}, "image 0 is on device 1, expected 0"),
        ("bm1684x", {"frames": 0}, "received 0 images, expected 1 to 4"),
        ("bm1684x", {"stride": 65536}, "stride of 65536 bytes, and BMCV takes at most 65535"),
        ("bm1684", {"stride": 144}, "stride of 144 bytes, .* BM1684 takes multiples of 64"),
        ("bm1684", {"offset": 16}, "plane at 0x.*010, .* BM1684 takes multiples of 32"),
        ("bm1684", {"heaps": 1}, "image 0 is on heap 0"),
    ],
)
def test_an_image_that_bmcv_cannot_take_is_named(camera, chip, changes, message):
    made = camera("cropped")
    with pytest.raises(AssertionError, match=message):
        made.on("soc", chip, **changes).run([made.inputs()], "halves")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"side": 12}, "the model's image is 12x12, and BMCV on BM1684 takes sides of 16 to 2048"),
        ({"width": 700}, "700x40 is resized to 20x20, and BMCV on BM1684 zooms by at most 32"),
    ],
)
def test_each_chip_has_its_own_limits(tmp_path, steps, message):
    made = Camera(tmp_path, NORMAL, **steps)
    assert made.on("soc", "bm1684").creation_error() == message
    assert_right(made.on("soc", "bm1684x", heaps=1, offset=1), made, 1, "halves", tolerance=1e-4)


def test_bmcv_is_refused_where_the_cpu_needs_the_image_later(tmp_path):
    b = Builder()
    x = b.input(floats(4, 3, 20, 20))
    model = b.model(b.node("Sin", b.node("Add", b.node("Sin", runtime_models.conv(b, x, 3, 3)), x)))
    stub = build(tmp_path, plait.preprocess(model, width=48, height=40))
    assert "the CPU needs the result" in on(stub, CALLER_IMAGES="").creation_error()
    assert on(stub).creation_error() == ""


def test_the_standin_refuses_misuse(batch, tmp_path):
    stub = build(tmp_path, batch[1].graph, "mistakes.c")
    bmodel = on(stub, chip="bm1684").folder / "net_0.bmodel"
    stub.environment |= {"BMODEL": str(bmodel), "NETWORK": bmodel.read_text().split()[1]}
    stub.environment |= {"FOLDER": str(tmp_path), "MISTAKE": "none"}
    assert stub.creation_error() == ""  # This also has two models share the caller's handle.
    rules = {
        "flush": "what the CPU wrote is flushed",
        "dirty": "what the CPU wrote is flushed",
        "sync": "left alone until it is waited for",
        "invalidate": "the output is a number",
        "page": "a mapping starts at a page",
        "type": "a tensor has the network's type",
        "shape": "a tensor has a stage's shape",
        "unmap": "unmapped before it is freed",
        "order": "a handle outlives what was made with it",
        "size": "sides are within the chip's limits",
        "zoom": "the zoom is within the chip's limit",
        "stride": "takes strides of 64 bytes",
        "heap": "does not reach heap 0",
        "rows": "writes unpadded rows",
    }
    for stub.environment["MISTAKE"], rule in rules.items():
        with pytest.raises(AssertionError, match=f"broken rule: .*{rule}"):
            stub.creation_error()
    stub.environment |= {"MISTAKE": "none", "SOPHON_MODE": "pcie"}
    with pytest.raises(AssertionError, match="broken rule: mapping succeeds"):
        stub.creation_error()


def test_the_cmake_file_builds_without_bmcv(batch, tmp_path):
    stub, case = batch
    sdk, flags = tmp_path / "sdk", [f"-I{path}" for path in (stub.folder, STANDINS, SOPHON)]
    shutil.copytree(SOPHON, sdk / "include", ignore=shutil.ignore_patterns("bmcv*"))
    (sdk / "lib").mkdir()
    archives = [sdk / "lib" / f"lib{name}.a" for name in ("bmrt", "bmlib")]
    for archive in archives:
        execute("ar", "rc", archive, library(archive.stem.removeprefix("lib")))
    warnings = [f"-DCMAKE_{tool}_FLAGS=-Wall -Wextra -pedantic -Werror" for tool in ("C", "CXX")]
    execute(
        "cmake", "-GNinja", "-S", stub.folder, "-B", tmp_path, f"-DSOPHON_ROOT={sdk}", *warnings
    )
    execute("cmake", "--build", tmp_path)

    built = copy.copy(on(stub))
    built.path = tmp_path / "harness"
    objects = [compiled(source, *flags) for source in (HARNESS, SOPHON / "caller.c")]
    libraries = [tmp_path / "libnet_model.a", *archives]
    execute(CLANG, "--driver-mode=g++", *SANITIZERS, *objects, *libraries, "-o", built.path)
    assert_right(built, case)
    assert "turn on NET_BMCV in CMake" in on(built, CALLER_IMAGES="").creation_error()
