"""Reads QEMU's log of the blocks of instructions that it translates and runs."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile

QEMU_FLAGS = "-d op,exec,nochain"


@dataclass(frozen=True, eq=False)
class Block:
    """Instructions that run one after another. Only the last may branch."""

    function: str
    addresses: tuple[int, ...]


def _block(trace: str, places: list[int]) -> Block:
    """For an Arm core, `places` are offsets in a page. The trace has the whole first address."""
    start = int(trace.split("/")[1], 16)
    function = trace.partition("]")[2].strip()
    return Block(function, tuple(start + place - places[0] for place in places))


def executed_blocks(log: Iterable[str]) -> Iterator[Block]:
    known: dict[str, Block] = {}
    translated: list[int] = []
    entered = None
    for line in log:
        if line.startswith("Trace"):
            if translated:
                known[line], translated = _block(line, translated), []
            if entered:
                yield entered
            entered = known[line]
        elif line.startswith(" ---- "):  # A new block has one for each instruction.
            translated.append(int(line.split()[1], 16))
        elif line.startswith("Stopped execution"):  # QEMU left the block before it began.
            entered = None
    if entered:
        yield entered


def blocks_of_call(
    blocks: Iterable[Block], entry: str, callers: Container[str]
) -> Iterator[tuple[str, Block]]:
    """The blocks from the start of `entry` until it returns to one of `callers`.

    Each comes with its kernel: the function that `entry` called to get there, or `entry` itself.
    """
    kernel = entry
    for block in dropwhile(lambda block: block.function != entry, blocks):
        if block.function in callers:
            return
        if entry in (block.function, kernel):
            kernel = block.function
        yield kernel, block
