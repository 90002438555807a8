"""Runs emitted models on QEMU's Cortex-M boards, with the firmware example's start-up code."""

import io
import re
import shutil
import struct
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models import ROOT

EXAMPLE = ROOT / "docs" / "examples" / "firmware"
TOOLS = ["make", "arm-none-eabi-gcc", "clang-19", "qemu-system-arm"]
# With -icount shift=0 an instruction takes a nanosecond, and SysTick runs at 25 or 32 MHz.
INSTRUCTIONS_PER_TICK = {"cortex-m4": 40, "cortex-m55": 31.25}
GUARD_BYTES = 64
# A wrong loop bound would otherwise run for ever.
QEMU = "timeout --foreground 300 qemu-system-arm"
RESULT = struct.Struct("<4I")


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


class Layout:
    """A model's arena and, after it, the inputs and outputs that are not in it, between guards."""

    def __init__(self, header: Path) -> None:
        pattern = rf"^#define {header.stem.upper()}_(\w+) (\d+)\b"
        macros = {key: int(value) for key, value in re.findall(pattern, header.read_text(), re.M)}
        self.owned = [range(macros["ARENA_BYTES"])]
        self.inputs = [self._place(macros, f"INPUT{i}") for i in range(macros["INPUT_COUNT"])]
        self.outputs = [self._place(macros, f"OUTPUT{i}") for i in range(macros["OUTPUT_COUNT"])]
        self.size = self.owned[-1].stop + GUARD_BYTES

    def _place(self, macros: Mapping[str, int], port: str) -> range:
        size = macros[f"{port}_BYTES"]
        if (start := macros.get(f"{port}_OFFSET")) is None:
            start = (self.owned[-1].stop // GUARD_BYTES + 2) * GUARD_BYTES
            self.owned.append(range(start, start + size))
        return range(start, start + size)

    def dirty_memory(self, inputs: Sequence[bytes]) -> bytearray:
        memory = bytearray(np.random.default_rng(0).bytes(self.size))
        for place, data in zip(self.inputs, inputs, strict=True):
            memoryview(memory)[place.start : place.stop] = data
        return memory

    def guards(self, memory: bytes | bytearray) -> bytes:
        return b"".join(memory[part.stop : part.stop + GUARD_BYTES] for part in self.owned)


class Firmware:
    """One image, built in `folder`, of the models that were emitted there under `names`."""

    def __init__(
        self, folder: Path, cpu: str, names: Sequence[str], is_large: bool = False
    ) -> None:
        self._folder, self._cpu, self._names = folder, cpu, list(names)
        self._layouts = {name: Layout(folder / f"{name}.h") for name in names}
        for name in ("Makefile", "board.c", "board.h", "memory.ld"):
            shutil.copy(EXAMPLE / name, folder)
        shutil.copy(ROOT / "bench" / "firmware" / "harness.c", folder)
        if is_large:
            scripts = ROOT / "bench" / "firmware" / "large_weights.ld", EXAMPLE / "memory.ld"
            (folder / "memory.ld").write_text("".join(map(Path.read_text, scripts)))
        includes = "".join(f'#include "{name}.h"\n' for name in names)
        entries = ", ".join(f"{name}_run" for name in names)
        table = f"__typeof__({names[0]}_run) *const models[] = {{{entries}}};\n"
        (folder / "models.c").write_text(includes + table)
        built = self._make("--jobs=2")
        if built.returncode:
            raise RuntimeError(f"the image in {folder} does not build:\n{built.stderr}")
        self.warnings = built.stderr
        sys.stderr.write(self.warnings)
        sizes = subprocess.check_output(["arm-none-eabi-size", folder / "firmware.elf"], text=True)
        text, data, bss = map(int, sizes.splitlines()[1].split()[:3])
        self.flash_bytes = text + data
        self._static_bytes = data + bss

    def ram_bytes(self, name: str) -> int:
        """The arena, the inputs and outputs, and the image's variables."""
        return sum(map(len, self._layouts[name].owned)) + self._static_bytes

    def run(self, cases: Sequence[tuple[str, Sequence[bytes]]], flags: str = "") -> list[Run]:
        """Runs each named model on its inputs, in one session of QEMU."""
        memories = [self._layouts[name].dirty_memory(inputs) for name, inputs in cases]
        with (self._folder / "cases.bin").open("wb") as file:
            for (name, _), memory in zip(cases, memories, strict=True):
                layout = self._layouts[name]
                words = [self._names.index(name), layout.size, len(layout.inputs)]
                words += [len(layout.outputs), *(p.start for p in layout.inputs + layout.outputs)]
                file.write(struct.pack(f"<{len(words)}I", *words) + memory)
        path = self._folder / "results.bin"
        path.write_bytes(b"")
        session = self._make("run", f"QEMU={QEMU}", f"QEMU_FLAGS={flags or '-icount shift=0'}")
        results, runs = io.BytesIO(path.read_bytes()), []
        for (name, _), memory in zip(cases, memories, strict=True):
            record = results.read(RESULT.size + len(memory))
            if not record:
                raise RuntimeError(f"{name}_run did not return:\n{session.stderr}")
            runs.append(self._read_run(name, memory, record))
        return runs

    def profile(self, name: str, inputs: Sequence[bytes]) -> dict[str, Cost]:
        """Exact counts for each kernel, from QEMU's log of the blocks that it runs."""
        self.run([(name, inputs)], "-d op,exec,nochain -D blocks.log")
        log = self._folder / "blocks.log"
        entry = f"{name}_run"
        lengths: dict[str, int] = {}
        calls: Counter[str] = Counter()
        instructions: Counter[str] = Counter()
        translated, running = 0, ""
        with log.open() as lines:
            for line in lines:
                translated += line.startswith(" ---- ")  # A new block has one for each instruction.
                if not line.startswith("Trace"):
                    continue
                _, _, block, _, *symbols = line.split()
                if translated:
                    lengths[block], translated = translated, 0
                symbol = "".join(symbols)
                if symbol in ("main", "measure"):
                    running = ""
                elif symbol == entry or running == entry:
                    calls[symbol] += symbol != entry or not running
                    running = symbol
                if running:
                    instructions[running] += lengths[block]
        log.unlink()
        return {symbol: Cost(calls[symbol], count) for symbol, count in instructions.items()}

    def _read_run(self, name: str, before: bytearray, record: bytes) -> Run:
        status, has_wrapped, ticks, stack_bytes = RESULT.unpack_from(record)
        layout, after = self._layouts[name], record[RESULT.size :]
        if status:
            raise RuntimeError(f"{name}_run returned {status}")
        if layout.guards(after) != layout.guards(before):
            raise RuntimeError(f"{name}_run wrote outside its memory")
        return Run(
            [after[place.start : place.stop] for place in layout.outputs],
            float("inf") if has_wrapped else ticks * INSTRUCTIONS_PER_TICK[self._cpu],
            stack_bytes,
        )

    def _make(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        sources = " ".join(f"{name}.c" for name in ["harness", "models", *self._names])
        command = ["make", "--silent", f"CPU={self._cpu}", "BUILD=.", f"SOURCES={sources}"]
        command += arguments
        return subprocess.run(command, cwd=self._folder, stderr=subprocess.PIPE, text=True)
