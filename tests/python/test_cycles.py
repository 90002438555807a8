"""The Cortex-M4's cycle model, against sequences counted by hand from Arm's manual."""

import subprocess

import pytest

from block_log import executed_blocks
from board import TOOLS, Firmware
from conftest import require_tools
from cycles import Pipeline, disassemble

STRAIGHT_LINES = {
    "adds r0, r1; mla r0, r1, r2, r3; smlad r0, r1, r2, r0; smlal r0, r1, r2, r3": 4,
    "ldr r0, [r1]; adds r0, #1; ldrsb r2, [r1, #1]": 2 + 1 + 2,
    # The manual's own four examples.
    "ldr r0, [r1]; ldr r1, [r2]": 3,
    "ldr r0, [r1, r2]; str r0, [r3, #20]": 3,
    "ldr r0, [r1, r2]; str r1, [r3, r2]": 3,
    "ldr r0, [r1, r5]; ldr r1, [r2]; ldr r2, [r3, #4]": 4,
    "ldr r0, [r1]; ldr r2, [r3, r0]": 2 + 2,
    "ldr r0, [r1], #4; ldr r2, [r1], #4": 2 + 1,
    "strb r0, [r1], #1; str r0, [r1, r2]; ldr r3, [r1]": 1 + 2 + 2,
    "add ip, r1, #4; ldr r0, [ip]": 1 + 3,
    "smull r0, r1, r2, r3; ldr r0, [r1]": 1 + 3,
    "cmp r1, #4; ldr r0, [r1]": 1 + 2,
    "adds r0, #4; str r0, [r1]": 1 + 1,
    "ldr r0, [r1]; ldrd r2, r3, [r1]; ldr r0, [r1]; strd r2, r3, [r1]": 2 + 3 + 2 + 3,
    "push {r4-r7, lr}; ldm r0!, {r1, r2, r3}; stm r0, {r1, r2}": 6 + 4 + 3,
    "cmp r0, #1; ite lt; movlt r0, #1; movge r0, #2": 1 + 0 + 1 + 1,
    "cmp.w r8, #1; it lt; movlt r0, #1": 1 + 1 + 1,
    "vmul.f32 s0, s1, s2; vfma.f32 s0, s1, s2": 1 + 3,
    "sdiv r0, r1, r2": 7,
    "vpush {d8-d9}; vldr s0, [r0]; vldr d1, [r0]; vfma.f32 s4, s5, s6": 5 + 2 + 3 + 3,
    "vmul.f32 s0, s1, s2; vadd.f32 s3, s0, s2; vdiv.f32 s4, s1, s2": 1 + 2 + 14,
}
# The code, the order that its instructions run in, and the cycles.
BRANCHES = [
    ("1: subs r0, #1; bne 1b; nop", [0, 1, 0, 1, 2], 1 + 3 + 1 + 1 + 1),
    ("bl 1f; nop; 1: push {r4, lr}; pop {r4, pc}", [0, 2, 3, 1], 3 + 3 + 5 + 1),
    ("ldr pc, [sp], #4; nop; nop", [0, 2], 5 + 1),
    ("tbb [r0, r1]; nop; nop", [0, 2], 6 + 1),
]
HEADER = """
#define LOOP_ARENA_BYTES 4
#define LOOP_INPUT_COUNT 0
#define LOOP_OUTPUT_COUNT 0
int loop_run(void *arena, const void *const inputs[], void *const outputs[]);
"""
LOOP = """
.global loop_run
.type loop_run, %function
loop_run: push {r4, lr}; bl kernel; bl kernel; movs r0, #0; pop {r4, pc}
.size loop_run, . - loop_run
.type kernel, %function
kernel: movs r1, #100
1: ldr r2, [r0]; ldr r3, [r0]; subs r1, #1; bne 1b; bx lr
.size kernel, . - kernel
"""


def assemble(code, path):
    require_tools("arm-none-eabi-as", "arm-none-eabi-objdump")
    command = ["arm-none-eabi-as", "-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mthumb", "-o", path]
    subprocess.run(command, input=f".syntax unified\n{code}\n", text=True, check=True)
    return path


@pytest.mark.parametrize("code", STRAIGHT_LINES)
def test_a_straight_line(tmp_path, code):
    image = assemble(code, tmp_path / "code.o")
    addresses = tuple(disassemble(image))
    assert Pipeline(image).run(addresses) == STRAIGHT_LINES[code]
    # QEMU may end a block anywhere.
    pipeline = Pipeline(image)
    assert sum(pipeline.run((address,)) for address in addresses) == STRAIGHT_LINES[code]


@pytest.mark.parametrize(("code", "order", "expected"), BRANCHES)
def test_branches(tmp_path, code, order, expected):
    image = assemble(code, tmp_path / "code.o")
    addresses = list(disassemble(image))
    assert Pipeline(image).run(tuple(addresses[i] for i in order)) == expected


def test_a_profile_on_the_board(tmp_path):
    require_tools(*TOOLS)
    assemble(LOOP, tmp_path / "loop.o")
    (tmp_path / "loop.h").write_text(HEADER)
    costs = Firmware(tmp_path, "cortex-m4", ["loop"]).profile("loop", [])
    assert {name: cost.calls for name, cost in costs.items()} == {"loop_run": 1, "kernel": 2}
    assert costs["kernel"].instructions == 2 * (1 + 100 * 4 + 1)
    # The call and 99 turns of the loop each refill the pipeline.
    assert costs["kernel"].cycles == 2 * (1 + 100 * (2 + 1 + 1 + 1) + 1 + 100 * 2)


def test_a_block_that_qemu_abandons_is_not_counted():
    trace = "Trace 0: 0x7f00 [00000000/00000c40/00000110/ff000200] kernel\n"
    stopped = "Stopped execution of TB chain before 0x7f00 [00000c40] kernel\n"
    log = [" ---- 00000040 0\n", " ---- 00000042 0\n", trace, stopped, trace, trace]
    blocks = [(block.function, block.addresses) for block in executed_blocks(log)]
    assert blocks == [("kernel", (0xC40, 0xC42))] * 2
