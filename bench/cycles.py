"""A model of a Cortex-M4's cycles, from the instructions that ran and Arm's published timings.

The timings are those of the Technical Reference Manual (DDI 0439D, sections 3.3 and 7.2):

- An instruction takes 1 cycle, and so does every multiply.
- A single load takes 2. After another it takes 1, unless that one loaded part of its address.
- A single store with an immediate offset takes 1. With a register offset it counts as a load does.
  Nothing is pipelined after a store.
- LDRD, STRD, LDM, STM, PUSH and POP take 1 + N for N words, and are not pipelined.
- An access waits 1 more if the instruction before it computed part of its address.
- A taken branch takes 1 + P, and one that is not taken 1. LDR PC takes 5, and TBB and TBH take 6.
- IT takes none after a 16-bit instruction.
- VLDR and VSTR take 1 + N, as do their multiple forms. A float multiply-add takes 3, and VDIV and
  VSQRT 14. Float arithmetic takes 1 more if the next instruction uses its result, except as the
  addend of a multiply-add.

Where the manual gives a range, or the trace says too little, it assumes:

- No wait states in flash or RAM, no contention with fetches, and a write buffer that is never full.
  A chip whose flash is slower than its core takes more.
- P is 2, the middle of 1 to 3. A division takes 7, the middle of 2 to 12.
- Every access is aligned, though an unaligned one takes 1 or 2 more.
- Writing back a base register costs nothing, and a 32-bit load pipelines wherever it lies.
- An instruction that IT skips costs as much as one that runs.
- Nothing runs in the shadow of VDIV or VSQRT.
"""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

CPU = "cortex-m4"
REFILL = 2
DIVISION = 7


class Kind(Enum):
    COMPUTE = auto()
    LOAD = auto()
    INDEXED_STORE = auto()
    OTHER_ACCESS = auto()
    IF_THEN = auto()
    FLOAT_ARITHMETIC = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Instruction:
    size: int
    kind: Kind
    # On its own, and without the refill after a branch.
    cycles: int
    results: frozenset[str]
    sources: frozenset[str]
    address_registers: frozenset[str]


def _registers(text: str) -> list[str]:
    return re.findall(r"\b(?:[rsd]\d+|sl|fp|ip|sp|lr|pc)\b", text)


def _words(registers: str) -> int:
    """In a list such as `r4, r5, lr` or `d8-d11`."""
    words = 0
    for item in registers.split(","):
        first, _, last = item.strip().partition("-")
        count = int(last[1:]) - int(first[1:]) + 1 if last else 1
        words += count * (2 if first.startswith("d") else 1)
    return words


def _timing(mnemonic: str, operands: str) -> tuple[Kind, int]:
    def starts(pattern: str) -> bool:
        return re.match(pattern, mnemonic) is not None

    if "{" in operands:
        return Kind.OTHER_ACCESS, 1 + _words(operands.partition("{")[2].partition("}")[0])
    if starts("ldrd|strd"):
        return Kind.OTHER_ACCESS, 3
    if starts("vldr|vstr"):
        return Kind.OTHER_ACCESS, 1 + _words(operands.partition(",")[0])
    # These two refill in 3.
    if starts("tb[bh]"):
        return Kind.OTHER_ACCESS, 6 - REFILL
    if starts("ldr") and operands.startswith("pc"):
        return Kind.OTHER_ACCESS, 5 - REFILL
    if starts("ldr"):
        return Kind.LOAD, 2
    if starts("str"):
        is_indexed = len(_registers(operands)) > 2
        return (Kind.INDEXED_STORE, 2) if is_indexed else (Kind.OTHER_ACCESS, 1)
    if starts("it[te]*$"):
        return Kind.IF_THEN, 1
    if starts("[su]div"):
        return Kind.COMPUTE, DIVISION
    if starts("vdiv|vsqrt"):
        return Kind.FLOAT_ARITHMETIC, 14
    if starts("vn?ml[as]|vfn?m[as]"):
        return Kind.FLOAT_ARITHMETIC, 3
    if starts("vadd|vsub|vn?mul|vcvt"):
        return Kind.FLOAT_ARITHMETIC, 1
    if starts("vmov") and len(_registers(operands)) > 2:
        return Kind.COMPUTE, 2
    if starts("v?cmp|cmn|tst|teq|cbn?z|bl?x"):
        return Kind.OTHER, 1
    return Kind.COMPUTE, 1


def decode(size: int, mnemonic: str, operands: str) -> Instruction:
    """From objdump's text."""
    kind, cycles = _timing(mnemonic, operands)
    registers = _registers(operands)
    if "{" in operands:
        address = _registers(operands.partition("{")[0]) or ["sp"]
    else:
        address = _registers(operands.partition("[")[2])
    count = int(kind in (Kind.COMPUTE, Kind.LOAD, Kind.FLOAT_ARITHMETIC))
    if re.match("[su]mull|[su]mlal|smlsld|umaal", mnemonic):
        count = 2
    results, sources = registers[:count], registers[count:]
    return Instruction(size, kind, cycles, *map(frozenset, (results, sources, address)))


def cycles_after(previous: Instruction, instruction: Instruction) -> int:
    """What `instruction` takes when `previous` falls through to it."""
    cycles = instruction.cycles
    feeds_address = bool(previous.results & instruction.address_registers)
    if instruction.kind is Kind.IF_THEN and previous.size == 2:
        return 0
    if previous.kind is Kind.LOAD and instruction.kind in (Kind.LOAD, Kind.INDEXED_STORE):
        return cycles if feeds_address else cycles - 1
    if previous.kind is Kind.COMPUTE and feeds_address:
        return cycles + 1
    if previous.kind is Kind.FLOAT_ARITHMETIC and previous.results & instruction.sources:
        return cycles + 1
    return cycles


def disassemble(image: Path) -> dict[int, Instruction]:
    """By address."""
    listing = subprocess.check_output(["arm-none-eabi-objdump", "-d", image], text=True)
    line = r"^ *(\w+):\t(\w{4}(?: \w{4})?) *\t([a-z][\w.]*)\t?([^@;<\n]*)"
    return {
        int(address, 16): decode(2 * len(code.split()), mnemonic, operands)
        for address, code, mnemonic, operands in re.findall(line, listing, re.M)
    }


class Pipeline:
    """Follows the instructions of `image` as they run."""

    def __init__(self, image: Path) -> None:
        self._code = disassemble(image)
        self._last: int | None = None
        self._known: dict[tuple[int | None, tuple[int, ...]], int] = {}

    def run(self, addresses: tuple[int, ...]) -> int:
        """The cycles of the next instructions. A branch's refill counts with its target."""
        key = self._last, addresses
        if key not in self._known:
            before: Sequence[int | None] = [self._last, *addresses]
            self._known[key] = sum(map(self._cycles, before, addresses))
        self._last = addresses[-1]
        return self._known[key]

    def _cycles(self, previous: int | None, address: int) -> int:
        instruction = self._code[address]
        if previous is None:
            return instruction.cycles
        if previous + self._code[previous].size != address:
            return REFILL + instruction.cycles
        return cycles_after(self._code[previous], instruction)
