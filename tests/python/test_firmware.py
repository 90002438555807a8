"""Emitted models on QEMU's Arm and RISC-V boards, byte for byte against the reference kernels."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import emitted
import plait
import tflite_models
from board import CORES, EXAMPLE, TOOLS, Firmware, tools_for
from conftest import require_tools
from cortex_m import CPUS, MODELS, PEER_FLASH, PEER_RAM, Golden
from emitted_runs import run_emitted
from plait import ops

PLAIT = Path(sys.executable).with_name("plait")
# The operators that have kernels of their own on these CPUs, and one integer case of the others.
OPERATORS = [
    name
    for name in tflite_models.NAMES
    if re.fullmatch(r"(conv|depthwise|dense|add|\w+_pool|softmax)\w*-u?int8|[a-z]+-int8", name)
]

IN_TURNS = r"""
#include <sanitizer/asan_interface.h>
#include <stdio.h>
static char arena[1 << 17] __attribute__((aligned(64)));
#define RUN(name, NAME)                                                                  \
  ASAN_POISON_MEMORY_REGION(arena, sizeof arena);                                        \
  ASAN_UNPOISON_MEMORY_REGION(arena, NAME##_ARENA_BYTES);                                \
  if (!fread(arena + NAME##_INPUT0_OFFSET, NAME##_INPUT0_BYTES, 1, stdin)) return 1;     \
  if (name##_run(arena, NULL, NULL) != 0) return 2;                                      \
  fwrite(arena + NAME##_OUTPUT0_OFFSET, NAME##_OUTPUT0_BYTES, 1, stdout);
int main(void) {
"""


@pytest.fixture(scope="module", params=CPUS)
def cpu(request):
    require_tools(*TOOLS)
    return request.param


def run_together(folder, cpu, cases, **options):
    """Links all the cases into one image, and returns each one's output."""
    names = {key: re.sub(r"\W", "_", key) for key in cases}
    for key, name in names.items():
        (folder / f"{name}.tflite").write_bytes(cases[key].model)
        plait.emit(folder / f"{name}.tflite", folder, name=name, cpu=cpu, **options)
    firmware = Firmware(folder, cpu, list(names.values()))
    assert firmware.warnings == ""
    runs = firmware.run([(names[key], [x.tobytes() for x in cases[key].inputs]) for key in cases])
    return {key: run.outputs[0] for key, run in zip(cases, runs, strict=True)}


def assert_bytes(actual, expected):
    actual = np.frombuffer(actual, expected.dtype).reshape(expected.shape)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", MODELS)
def test_mlperf_tiny(published_model, tmp_path, cpu, name):
    golden = Golden.load(name)
    plait.emit(published_model(f"{name}.tflite"), tmp_path, name=name, cpu=cpu, io_in_arena=True)
    firmware = Firmware(tmp_path, cpu, [name])
    runs = firmware.run([(name, [data]) for data in golden.inputs])
    assert [run.outputs[0] for run in runs] == golden.outputs
    assert firmware.warnings == ""
    assert firmware.ram_bytes(name) <= PEER_RAM["cortex-m4"][name] // 2
    assert firmware.flash_bytes <= PEER_FLASH[cpu][name]
    assert max(run.stack_bytes for run in runs) <= 1024


@pytest.mark.parametrize(
    ("cpu", "target", "vlen"),
    [(cpu, "c", 128) for cpu in CORES if cpu not in CPUS]
    + [("rv32gcv", "c", 256), ("rv64gcv", "llvm", 128), ("rv64gcv", "llvm", 256)],
)
def test_kws_on_the_other_cores(published_model, tmp_path, cpu, target, vlen):
    require_tools(*tools_for(cpu))
    golden = Golden.load("kws")
    plait.emit(published_model("kws.tflite"), tmp_path, target=target, cpu=cpu, io_in_arena=True)
    firmware = Firmware(tmp_path, cpu, ["net"], vlen=vlen)
    runs = firmware.run([("net", [data]) for data in golden.inputs])
    assert [run.outputs[0] for run in runs] == golden.outputs
    assert firmware.warnings == ""


def test_float16_is_converted_from_vector_registers(tmp_path):
    require_tools(*tools_for("rv32gcv"))
    x, values = plait.te.placeholder((32,), "float16", "x"), np.arange(32, dtype=np.float16)
    plait.emit(plait.Graph([x], [x + x]), tmp_path, cpu="rv32gcv")
    firmware = Firmware(tmp_path, "rv32gcv", ["net"])
    assert_bytes(firmware.run([("net", [values.tobytes()])])[0].outputs[0], values + values)
    assert firmware.warnings == ""


@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m33", "rv32imc", "rv64gcv"])
def test_the_clock_and_the_profile_agree(tmp_path, cpu):
    require_tools(*tools_for(cpu))
    plait.emit(EXAMPLE.parent / "model.tflite", tmp_path, cpu=cpu)
    firmware, inputs = Firmware(tmp_path, cpu, ["net"]), [bytes(range(240))]
    (run,) = firmware.run([("net", inputs)])
    traced = sum(cost.instructions for cost in firmware.profile("net", inputs).values())
    # A tick is up to 40 instructions, and the clock also counts the call.
    assert run.instructions == pytest.approx(traced, abs=64)


def test_a_sequence_carries_the_state(published_model, tmp_path, cpu):
    model = published_model("wakeword.tflite")
    header, _ = plait.emit(plait.incremental(model, 1), tmp_path, cpu=cpu, io_in_arena=True)
    firmware, whole = Firmware(tmp_path, cpu, ["net"]), plait.compile(model)
    frames = np.random.default_rng(0).integers(-128, -96, (1, 64, 1, 40), np.int8)
    runs = firmware.run_sequence("net", [[frame.tobytes()] for frame in frames[0]])
    expected = [whole(frames[:, end - 30 : end]).tobytes() for end in range(30, 65)]
    assert len(set(expected)) > 1
    assert [run.outputs[0] for run in runs[29:]] == expected
    macros = emitted.macros(header)
    assert firmware.ram_bytes("net") == macros["ARENA_BYTES"] + macros["STATE_BYTES"]


def test_an_image_comes_by_rows(published_model, tmp_path, cpu):
    golden, model = Golden.load("vww"), published_model("vww.tflite")
    header, _ = plait.emit(model, tmp_path, cpu=cpu, io_in_arena=True, input_by_rows=True)
    firmware = Firmware(tmp_path, cpu, ["net"])
    runs = firmware.run([("net", [data]) for data in golden.inputs])
    assert [run.outputs[0] for run in runs] == golden.outputs
    assert firmware.ram_bytes("net") == emitted.macros(header)["ARENA_BYTES"]


@pytest.fixture(scope="module", params=[*CPUS, "cortex-m0plus", "rv32imc", "rv32gcv"])
def operator_outputs(tmp_path_factory, request):
    cpu = request.param
    require_tools(*tools_for(cpu))
    cases = {name: tflite_models.case(name) for name in OPERATORS}
    return run_together(tmp_path_factory.mktemp(cpu), cpu, cases, io_in_arena=True)


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(operator_outputs, name):
    assert_bytes(operator_outputs[name], tflite_models.case(name).expected)


@pytest.mark.parametrize("cpu", CPUS)
def test_comparisons_keep_nan(cpu):
    a = np.resize(np.float32([1, np.nan, -3, np.nan, 0]), 64)
    b = np.resize(np.float32([np.nan, 2, -1]), 64)

    def results(m, a, b):
        tests = [a < 0, a <= 0, a > 0, a < b, a < b[1], b[1] <= a, a < b[0], m.isnan(a)]
        extremes = [f(a, other) for f in (m.maximum, m.minimum) for other in (b, 0, b[0])]
        choices = [m.where(test, np.float32(1), np.float32(2)) for test in tests]
        return [m.concatenate(extremes + choices, 0)]

    expected = results(np, a, b)
    graph = emitted.graph_of(lambda a, b: results(ops, a, b), a, b)
    np.testing.assert_array_equal(run_emitted(graph, [a, b], expected, cpu=cpu), expected)


def test_models_take_turns_in_one_arena(published_model, tmp_path):
    """Also the portable C, on every golden case, under the sanitizers."""
    main = "".join(f'#include "{name}.h"\n' for name in MODELS) + IN_TURNS
    main += "".join(f"  RUN({name}, {name.upper()})\n" for name in MODELS) + "  return 0;\n}\n"
    (tmp_path / "main.c").write_text(main)
    goldens = [Golden.load(name) for name in MODELS]
    for name in MODELS:
        plait.emit(published_model(f"{name}.tflite"), tmp_path, name=name, io_in_arena=True)
    sources = [f"{name}.c" for name in ("main", *MODELS)]
    flags = [*emitted.STRICT, "-O1", *emitted.SANITIZERS]
    emitted.execute(emitted.GCC, *flags, *sources, "-o", "main", cwd=tmp_path)
    for case in range(len(goldens[0].inputs)):
        data = b"".join(golden.inputs[case] for golden in goldens)
        done = subprocess.run([tmp_path / "main"], input=data, capture_output=True, check=True)
        assert done.stdout == b"".join(golden.outputs[case] for golden in goldens)


def run_example(folder, model, cpu, options=""):
    """The words of each line that it prints."""
    require_tools(*tools_for(cpu))
    settings = [f"PLAIT={PLAIT}", f"MODEL={model}", f"CPU={cpu}", f"BUILD={folder}"]
    command = ["make", "-s", "run", *settings, f"OPTIONS={options}"]
    done = subprocess.run(command, cwd=EXAMPLE, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return [line.split() for line in done.stderr.splitlines()]


def sawtooth(shape):
    return (np.arange(np.prod(shape)) % 256 - 128).astype(np.int8).reshape(shape)


def printed(output):
    return ["output:", *map(str, output.flat)]


def output_for_sawtooth(model):
    module = plait.compile(model)
    return printed(module(sawtooth(module.inputs[0].shape)))


def test_the_example_runs_with_make(published_model, tmp_path, cpu):
    model = published_model("kws.tflite")
    assert run_example(tmp_path, model, cpu) == [output_for_sawtooth(model)]


def test_the_example_follows_its_options(tmp_path):
    model = EXAMPLE.parent / "model.tflite"
    expected = output_for_sawtooth(model)
    assert run_example(tmp_path, model, "rv32imc") == [expected]
    lines = run_example(tmp_path, model, "rv32imc", "--input-by-rows --self-test")
    assert lines == [["self-test:", "passed"], expected]
    assert "INPUT0_ROWS" in emitted.macros(tmp_path / "net.h")


def test_the_example_runs_an_lstm(published_model, tmp_path):
    model = published_model("dtln_int8.tflite")
    stream = plait.compile(model).stream()
    expected = [printed(stream(sawtooth((1, 1, 257)))) for _ in range(3)]
    assert run_example(tmp_path, model, "cortex-m4") == expected


@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m55", "rv64gcv"])
def test_the_example_takes_state_floats_and_several_ports(tmp_path, cpu):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        sums (float[8] x, int8[3] bytes, float[8] total)
          => (float[8] scaled, int64[3] wide, float[8] next) {
          next = Add(total, x)
          scaled = Mul(next, scales)
          wide = Cast<to = 7>(bytes)
        }""")
    scales = np.float32([0, 1, -1 / 3, 1e-30, -1e37, np.inf, -np.inf, np.nan])
    model.graph.initializer.append(onnx.numpy_helper.from_array(scales, "scales"))
    onnx.save(model, tmp_path / "sums.onnx")
    lines = run_example(tmp_path, tmp_path / "sums.onnx", cpu, "--state total=next")
    assert lines[1::2] == [printed(sawtooth(3))] * 3
    totals = np.outer(np.float32([1, 2, 3]), sawtooth(8) / np.float32(128))
    np.testing.assert_array_equal(np.float32([line[1:] for line in lines[::2]]), totals * scales)


@pytest.mark.parametrize("cpu", ["cortex-m55", "rv32imc"])
def test_the_example_takes_a_megabyte_of_weights(tmp_path, cpu):
    weights = np.random.default_rng(0).integers(-8, 8, (512, 512)).astype(np.float32)
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        dense (float[1, 512] x) => (float[1, 512] y) { y = MatMul(x, weights) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    onnx.save(model, tmp_path / "dense.onnx")
    (line,) = run_example(tmp_path, tmp_path / "dense.onnx", cpu)
    # These sums are exact in any order.
    np.testing.assert_array_equal(np.float32(line[1:]), sawtooth(512) / np.float32(128) @ weights)


def test_a_ram_limit_is_met_or_the_smallest_size_is_named(published_model, tmp_path):
    model, folder = published_model("resnet8.tflite"), tmp_path / "out"
    options = {"cpu": "cortex-m4", "io_in_arena": True}
    with pytest.raises(plait.Error, match="RAM limit of 1000 bytes") as refusal:
        plait.emit(model, folder, ram_limit=1000, **options)
    assert not folder.exists()
    smallest = int(re.findall(r"(\d+) bytes", str(refusal.value))[-1])
    header, _ = plait.emit(model, folder, ram_limit=smallest, **options)
    assert emitted.macros(header)["ARENA_BYTES"] == smallest


def test_the_header_gives_the_quantization(published_model, tmp_path):
    model = published_model("kws.tflite")
    header, _ = plait.emit(model, tmp_path)
    reference = Interpreter(model_path=str(model))
    for kind, (port,) in (
        ("INPUT0", reference.get_input_details()),
        ("OUTPUT0", reference.get_output_details()),
    ):
        facts = dict(re.findall(rf"#define NET_{kind}_(\w+) (.*)", header.read_text()))
        scale, zero_point = port["quantization"]
        assert np.float32(facts["SCALE"].rstrip("f")) == np.float32(scale)
        assert int(facts["ZERO_POINT"].strip("()")) == zero_point
        assert facts["SHAPE"] == "{" + ", ".join(map(str, port["shape"])) + "}"
        assert facts["TYPE"] == "int8_t"
