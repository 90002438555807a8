"""Runs emitted models on QEMU's Arm and RISC-V boards, with the firmware example's start-up."""

import io
import shutil
import struct
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import block_log
import cycles
from board_layout import Layout
from models import ROOT

__all__ = ["CORES", "EXAMPLE", "TOOLS", "Cost", "Firmware", "Layout", "Run", "tools_for"]


class Emulation(NamedTuple):
    toolchain: str
    qemu: str
    instructions_per_tick: float


# With -icount shift=0 an instruction takes a nanosecond, and SysTick runs at 25 or 32 MHz.
MPS2 = Emulation("arm-none-eabi", "qemu-system-arm", 40)
MPS3 = Emulation("arm-none-eabi", "qemu-system-arm", 31.25)
VIRT32 = Emulation("riscv64-unknown-elf", "qemu-system-riscv32", 1)
VIRT64 = Emulation("riscv64-unknown-elf", "qemu-system-riscv64", 1)
EMULATIONS = {
    "cortex-m0plus": MPS2,
    "cortex-m3": MPS2,
    "cortex-m4": MPS2,
    "cortex-m7": MPS2,
    "cortex-m33": MPS3,
    "cortex-m55": MPS3,
    "cortex-m85": MPS3,
    "rv32imc": VIRT32,
    "rv32gcv": VIRT32,
    "rv64gcv": VIRT64,
}
CORES = list(EMULATIONS)
EXAMPLE = ROOT / "docs" / "examples" / "firmware"
FILES = [EXAMPLE / name for name in ("Makefile", "cores.mk", "board.c", "board.h", "memory.ld")]
FILES += [ROOT / "bench" / "firmware" / name for name in ("harness.c", "harness.h")]
# A wrong loop bound would otherwise run for ever.
TIMEOUT = "timeout --foreground 300"
RESULT = struct.Struct("<4I")


def tools_for(cpu: str) -> list[str]:
    emulation = EMULATIONS[cpu]
    return ["make", f"{emulation.toolchain}-gcc", "clang-19", emulation.qemu]


# Those of every Cortex-M.
TOOLS = tools_for("cortex-m4")


@dataclass
class Run:
    outputs: list[bytes]
    instructions: float
    stack_bytes: int


@dataclass
class Cost:
    """What the calls of one function, with all that they call, took."""

    calls: int = 0
    instructions: int = 0
    # Only on a Cortex-M4, and by a model: see cycles.py.
    cycles: int = 0


class Case(NamedTuple):
    name: str
    inputs: Sequence[bytes]
    # Whether it starts from the state that the case before it left.
    continues: bool = False


class Firmware:
    """One image, built in `folder`, of the models that were emitted there under `names`.

    Each is NAME.c or NAME.o. `vlen` is the bits in a vector register of a RISC-V core.
    """

    def __init__(self, folder: Path, cpu: str, names: Sequence[str], vlen: int = 128) -> None:
        self._folder, self._cpu, self._names, self._vlen = folder, cpu, list(names), vlen
        self._emulation = EMULATIONS[cpu]
        self._layouts = {name: Layout(folder / f"{name}.h") for name in names}
        self.warnings = ""
        for file in FILES:
            shutil.copy(file, folder)
        self._write_table()
        start = time.perf_counter()
        self._build(*(f"{name}.o" for name in names))
        self.compile_seconds = time.perf_counter() - start
        self._build("firmware.elf")
        sys.stderr.write(self.warnings)
        size = [f"{self._emulation.toolchain}-size", str(folder / "firmware.elf")]
        text, data, bss = map(int, subprocess.check_output(size).splitlines()[1].split()[:3])
        self.flash_bytes = text + data
        self._static_bytes = data + bss

    def ram_bytes(self, name: str) -> int:
        """The arena, the inputs and outputs, the state, and the image's variables."""
        return self._layouts[name].ram_bytes + self._static_bytes

    def run(self, cases: Sequence[tuple[str, Sequence[bytes]]]) -> list[Run]:
        """Runs each named model on its inputs, from its initial state, in one session of QEMU."""
        return self._run([Case(name, inputs) for name, inputs in cases])

    def run_sequence(self, name: str, steps: Sequence[Sequence[bytes]]) -> list[Run]:
        """Runs one model on each step's inputs, and carries its state from each to the next."""
        return self._run([Case(name, inputs, i > 0) for i, inputs in enumerate(steps)])

    def profile(self, name: str, inputs: Sequence[bytes]) -> dict[str, Cost]:
        """Exact counts for each kernel, from QEMU's log of the blocks that it runs."""
        self._run([Case(name, inputs)], f"{block_log.QEMU_FLAGS} -D blocks.log")
        log = self._folder / "blocks.log"
        entry, callers = self._layouts[name].entry, ("main", "measure", f"call_{name}")
        costs: defaultdict[str, Cost] = defaultdict(Cost)
        pipeline = (
            cycles.Pipeline(self._folder / "firmware.elf") if self._cpu == cycles.CPU else None
        )
        with log.open() as lines:
            previous = ""
            blocks = block_log.executed_blocks(lines)
            for kernel, block in block_log.blocks_of_call(blocks, entry, callers):
                costs[kernel].calls += kernel != previous
                costs[kernel].instructions += len(block.addresses)
                if pipeline:
                    costs[kernel].cycles += pipeline.run(block.addresses)
                previous = kernel
        log.unlink()
        costs[entry].calls = 1
        return dict(costs)

    def _write_table(self) -> None:
        layouts = self._layouts.values()
        parts = [f'#include "{name}.h"\n' for name in ["harness", *self._names]]
        parts += [layout.adapter() for layout in layouts]
        entries = ", ".join(layout.table_entry() for layout in layouts)
        parts.append(f"const struct model models[] = {{{entries}}};\n")
        (self._folder / "models.c").write_text("".join(parts))

    def _build(self, *targets: str) -> None:
        built = self._make("--jobs=2", *targets)
        if built.returncode:
            raise RuntimeError(f"the image in {self._folder} does not build:\n{built.stderr}")
        self.warnings += built.stderr

    def _run(self, cases: Sequence[Case], flags: str = "-icount shift=0") -> list[Run]:
        memories = [self._layouts[case.name].dirty_memory(case.inputs) for case in cases]
        (self._folder / "cases.bin").write_bytes(b"".join(map(self._request, cases, memories)))
        path = self._folder / "results.bin"
        path.write_bytes(b"")
        session = self._make("run", f"QEMU={TIMEOUT} {self._emulation.qemu}", f"QEMU_FLAGS={flags}")
        results, runs = io.BytesIO(path.read_bytes()), []
        for case, memory in zip(cases, memories, strict=True):
            layout, record = self._layouts[case.name], results.read(RESULT.size + len(memory))
            if not record:
                raise RuntimeError(f"{layout.entry} did not return:\n{session.stderr}")
            runs.append(self._read_run(layout, memory, record))
        return runs

    def _request(self, case: Case, memory: bytearray) -> bytes:
        """The harness's `struct request`, and what follows it."""
        layout = self._layouts[case.name]
        state_offset = layout.size if layout.state is None else layout.state.start
        words = [self._names.index(case.name), layout.size, state_offset, case.continues]
        words += [len(layout.inputs), len(layout.outputs)]
        words += [port.start for port in layout.inputs + layout.outputs]
        contents = memory[:state_offset] if case.continues else memory
        return struct.pack(f"<{len(words)}I", *words) + contents

    def _read_run(self, layout: Layout, before: bytearray, record: bytes) -> Run:
        status, has_wrapped, ticks, stack_bytes = RESULT.unpack_from(record)
        after = record[RESULT.size :]
        if status:
            raise RuntimeError(f"{layout.entry} returned {status}")
        if layout.guards(after) != layout.guards(before):
            raise RuntimeError(f"{layout.entry} wrote outside its memory")
        return Run(
            [after[place.start : place.stop] for place in layout.outputs],
            float("inf") if has_wrapped else ticks * self._emulation.instructions_per_tick,
            stack_bytes,
        )

    def _make(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        sources = " ".join(f"{name}.c" for name in ["harness", "models", *self._names])
        command = ["make", "--silent", f"CPU={self._cpu}", f"VLEN={self._vlen}", "BUILD=."]
        command += [f"SOURCES={sources}", "MODEL=", *arguments]
        return subprocess.run(command, cwd=self._folder, stderr=subprocess.PIPE, text=True)
