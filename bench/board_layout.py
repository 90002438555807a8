"""How the harness calls an emitted model, and where in the board's memory, read from its header."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

GUARD_BYTES = 64


class Layout:
    """A model's arena, the inputs and outputs that are not in it, and its state, between guards."""

    def __init__(self, header: Path) -> None:
        self._name, text = header.stem, header.read_text()
        pattern = rf"^#define {self._name.upper()}_(\w+) (\d+)\b"
        self._macros = {key: int(value) for key, value in re.findall(pattern, text, re.M)}
        self._has_context = f"int {self._name}_run(" not in text
        self.entry = f"{self._name}_run_with" if self._has_context else f"{self._name}_run"
        self.owned = [range(self._macros["ARENA_BYTES"])]
        self.inputs = [self._place(f"INPUT{i}") for i in range(self._macros["INPUT_COUNT"])]
        self.outputs = [self._place(f"OUTPUT{i}") for i in range(self._macros["OUTPUT_COUNT"])]
        self.state = self._place("STATE") if "STATE_BYTES" in self._macros else None
        self.size = self.owned[-1].stop + GUARD_BYTES
        self._by_rows = [i for i in range(len(self.inputs)) if f"INPUT{i}_ROWS" in self._macros]
        # An image that comes by rows is the camera's.
        images = sum(len(self.inputs[i]) for i in self._by_rows)
        self.ram_bytes = sum(map(len, self.owned)) - images

    def _place(self, part: str) -> range:
        size = self._macros[f"{part}_BYTES"]
        if (start := self._macros.get(f"{part}_OFFSET")) is None:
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

    def adapter(self) -> str:
        """C for `call_NAME`, which is the `run` of the harness's `struct model`."""
        lines, first = [], "call->arena"
        if self._has_context:
            fields = [".arena = call->arena"]
            if self.state is not None:
                fields.append(".state = call->state")
            for i in self._by_rows:
                row_bytes = self._macros[f"INPUT{i}_ROW_BYTES"]
                lines.append(f"struct camera camera = {{call->inputs[{i}], {row_bytes}, 0}};")
                fields += [".read_row = serve_row", ".camera = &camera"]
            lines.append(f"const {self._name}_context context = {{{', '.join(fields)}}};")
            first = "&context"
        lines.append(f"return {self.entry}({first}, call->inputs, call->outputs);")
        body = "".join(f"  {line}\n" for line in lines)
        return f"static int call_{self._name}(const struct call *call) {{\n{body}}}\n"

    def table_entry(self) -> str:
        """C for its `struct model`."""
        init_state = "0" if self.state is None else f"{self._name}_init_state"
        return f"{{call_{self._name}, {init_state}}}"
