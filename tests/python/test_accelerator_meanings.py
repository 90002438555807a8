"""The ready-made meanings, cutting to limits, waits, and every option in one scratchpad."""

import numpy as np
import pytest

import plait
import tflite_models
from accelerator_models import primitives
from accelerator_models.primitives import npu, scratchpad
from offloaded import TARGETS, Run, conv_nhwc, run, samples
from onnx_models import Builder, run_onnxruntime, steps
from plait import ops, te
from plait.accelerator import Primitive, quantized_multiply, quantized_softmax


def of_bytes(primitive):
    return npu(primitive, header="bytes.h")


def case_file(folder, name):
    case = tflite_models.case(name)
    (folder / "net.tflite").write_bytes(case.model)
    return folder / "net.tflite", case.inputs, case.expected


def multiply():
    p = Primitive("multiply")
    shape = p.sizes("L")
    a, b = (p.operand(name, shape, "int8") for name in "ab")
    names = ["a_zero", "b_zero", "m", "shift", "zero", "low", "high"]
    a_zero, b_zero, m, shift, zero, low, high = (p.scalar(name, "int32") for name in names)

    def element(i):
        left, right = a[i].astype("int32") - a_zero, b[i].astype("int32") - b_zero
        value = quantized_multiply(left, right, (m, shift)) + zero
        return te.minimum(te.maximum(value, low), high).astype("int8")

    p.result("y", shape, element)
    p.call("""for (int i = 0; i < $L; ++i)
        $y[i] = finish(($a[i] - $a_zero) * ($b[i] - $b_zero), $m, $shift, $zero, $low, $high);""")
    return p


@pytest.mark.parametrize("name", ["mul-int8", "mul_left_shift-int8", "mul_fused_relu6-int8"])
def test_a_quantized_product(tmp_path, name):
    assert run(*case_file(tmp_path, name), of_bytes(multiply())).devices == ["npu"]


@pytest.mark.parametrize("name", ["logistic-int8", "logistic_fine-int8"])
def test_a_table_in_a_scratchpad(tmp_path, name):
    p, spad = Primitive("look_up"), scratchpad(700)
    shape = p.sizes("L")
    x, table = p.operand("x", shape, "int8", memory=spad), p.table("table", "int8", memory=spad)
    p.result("y", shape, lambda i: table[x[i]], memory=spad)
    p.call("""
        uint8_t *bytes = (uint8_t *)spad;
        if (spad_claim($x, $L, 1, 0) || spad_claim($table, 256, 1, 0) || spad_claim($y, $L, 0, 1))
          return 1;
        for (int i = 0; i < $L; ++i) bytes[$y + i] = bytes[$table + bytes[$x + i]];""")
    assert run(*case_file(tmp_path, name), of_bytes(p)).devices == ["npu"]


def softmax():
    p = Primitive("softmax")
    R, N = p.sizes("R N")
    x, k = p.operand("x", (R, N), "int8"), p.reduce_axis(N)
    scale = p.scalar("m", "int32"), p.scalar("shift", "int32")
    p.result("y", (R, N), lambda i, _j: quantized_softmax(x[i, k], k, scale))
    p.call("for (int i = 0; i < $R; ++i) softmax_row($x + i * $N, $y + i * $N, $N, $m, $shift);")
    return of_bytes(p)


@pytest.mark.parametrize("name", ["softmax-int8", "softmax_beta-int8", "softmax_two-int8"])
def test_a_softmax(tmp_path, name):
    model, inputs, expected = case_file(tmp_path, name)
    module = plait.compile(model, accelerator=softmax())
    assert [kernel["device"] for kernel in module.report["kernels"]] == ["npu"]
    assert abs(module(*inputs).astype(int) - expected).max() <= 1


def qdq_softmax(dtype, axis, scale, offset=0):
    b = Builder()
    x = b.node("DequantizeLinear", b.input(steps(dtype, 9, 6, 10)), np.float32(0.04), dtype(14))
    zero_point = dtype(np.iinfo(dtype).min + offset)
    y = b.node("QuantizeLinear", b.node("Softmax", x, axis=axis), np.float32(scale), zero_point)
    model = b.model(y)
    module = plait.compile(model, accelerator=softmax())
    error = module.run(b.feeds)[y].astype(int) - run_onnxruntime(model, b.feeds)[y]
    assert abs(error).max() <= 1
    return Run(module, [])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("axis", "scale"), [(2, 1 / 256), (2, 1 / 255), (1, 1 / 255)])
def test_a_qdq_softmax(dtype, axis, scale):
    assert "npu" in qdq_softmax(dtype, axis, scale).devices


@pytest.mark.parametrize(("scale", "offset"), [(1 / 250, 0), (1 / 512, 0), (1 / 256, 1)])
def test_a_softmax_in_other_steps_is_a_near_miss(scale, offset):
    done = qdq_softmax(np.int8, 2, scale, offset)
    assert "npu" not in done.devices
    assert "a scale of 1/256" in done.reasons


def test_a_near_miss_names_the_ready_made_meaning(tmp_path):
    p = Primitive("add")
    shape = p.sizes("L")
    a, b = (p.operand(name, shape, "int8") for name in "ab")
    p.result("y", shape, lambda i: a[i] + b[i])
    p.call("(void)$a, (void)$b, (void)$y;")
    done = run(*case_file(tmp_path, "add-int8"), of_bytes(p))
    assert "plait.accelerator.quantized_add" in done.reasons


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(3, 5, 6), (70, 40, 22), (200, 9, 3)])
def test_every_option_in_a_scratchpad(target, shape):
    p, spad = Primitive("centred_dense"), scratchpad()
    M, N, K, lda = p.sizes("M N K lda")
    a = p.operand("a", (M, K), "float32", memory=spad, row_stride=lda)
    w = p.operand("w", (N, K), "float32", memory=spad, layout=lambda o, k: (o // 4, k, o % 4))
    k = p.reduce_axis(K)
    p.result("y", (M, N), lambda i, j: te.sum(a[i, k] * w[j, k], axis=k))
    p.precompute("sums", (N,), lambda j: te.sum(w[j, k], axis=k), memory=spad)
    p.workspace("room", 4 * K, align=4, memory=spad)
    p.call("if (centred_dense($a, $lda, $w, $sums, $room, $y, $M, $N, $K)) return 1;")
    x, weights = samples(shape[:2], shape[1:])
    done = run(lambda x: x @ weights, [x], x @ weights, of_bytes(p), target=target)
    assert done.devices == ["npu"]
    moved = sum(each["bytes"] for each in done.calls("load"))
    assert done.report["dma_bytes"] == moved


def test_a_product_is_cut_to_its_limits():
    a, b = samples((20, 19), (19, 9))
    done = run(lambda a, b: a @ b, [a, b], a @ b, npu(primitives.matmul(most=8)))
    assert done.report["offloaded_macs"] == done.report["macs"]
    assert max(max(call["M"], call["N"], call["K"]) for call in done.calls("matmul")) <= 8


def test_a_window_is_cut_to_its_limits():
    (x, w), padding = samples((1, 13, 6, 3), (4, 3, 3, 3)), ((1, 1), (1, 1))
    expected = conv_nhwc(x, w, padding=padding)
    accelerator = npu(primitives.conv(most_rows=5))
    done = run(
        lambda x: ops.conv2d(x, w, padding=padding, layout="NHWC"), [x], expected, accelerator
    )
    assert len(done.calls("conv")) >= 3


@pytest.mark.parametrize("target", TARGETS)
def test_the_cpu_works_between_a_start_and_its_wait(target):
    p = Primitive("matmul")
    M, N, K = p.sizes("M N K")
    a, b, k = p.operand("a", (M, K), "float32"), p.operand("b", (K, N), "float32"), p.reduce_axis(K)
    p.result("c", (M, N), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    p.call("start_matmul($a, $b, $c, $M, $N, $K);", wait="if (finish_matmul()) return 1;")

    def build(m, x, y):
        return [m.abs(x) @ y * 2, m.sum(m.abs(y - 1), 0)]

    arrays = samples((6, 5), (5, 7))
    done = run(lambda *x: build(ops, *x), arrays, build(np, *arrays), of_bytes(p), target=target)
    start, wait = (i for i, device in enumerate(done.devices) if device == "npu")
    assert wait - start > 1
