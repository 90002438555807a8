"""Runs emitted code that has hidden state, and outputs of three columns."""

import ctypes

import numpy as np

from emitted import STRICT, execute, macros

# Exports the header's own layout of the context, whichever members it has.
CALLER = """
#include "net.h"
int run(void *arena, void *state, void *weights, const void *const in[], void *const out[]) {
  net_context context = {0};
  context.arena = arena;
  context.state = state;
#ifdef NET_WEIGHTS_BYTES
  context.weights = weights;
#endif
  (void)weights;
  return net_run_with(&context, in, out);
}
"""


def aligned(size, content=b""):
    memory = np.full(size + 64, 0xA5, np.uint8)
    memory = memory[-memory.ctypes.data % 64 :][:size]
    memory[: len(content)] = np.frombuffer(content, np.uint8)
    return memory


class Emitted:
    def __init__(self, folder, compiler):
        self.facts = macros(folder / "net.h")
        (folder / "caller.c").write_text(CALLER)
        sources = [folder / "caller.c", *folder.glob("net.[co]")]
        execute(compiler, *STRICT, "-O1", "-shared", "-fPIC", *sources, "-o", folder / "net.so")
        self.library = ctypes.CDLL(str(folder / "net.so"))
        weights = b"".join(path.read_bytes() for path in folder.glob("net.weights"))
        self.weights = aligned(len(weights), weights)
        self.state = aligned(self.facts["STATE_BYTES"])

    def reset(self):
        self.library.net_init_state(ctypes.c_void_p(self.state.ctypes.data))

    def __call__(self, frame):
        arena = aligned(self.facts["ARENA_BYTES"])

        def ports(kind):
            for i in range(self.facts[f"{kind}_COUNT"]):
                size, at = self.facts[f"{kind}{i}_BYTES"], self.facts.get(f"{kind}{i}_OFFSET")
                yield aligned(size) if at is None else arena[at : at + size]

        inputs, outputs = list(ports("INPUT")), list(ports("OUTPUT"))
        for memory, values in zip(inputs, frame, strict=True):
            memory[:] = values.ravel().view(np.uint8)
        lists = [np.uintp([x.ctypes.data for x in arrays]) for arrays in (inputs, outputs)]
        given = [x.ctypes.data for x in (arena, self.state, self.weights, *lists)]
        if "INPUT0_OFFSET" in self.facts:
            given[3:] = None, None
        if self.library.run(*map(ctypes.c_void_p, given)):
            raise IndexError
        return [x.view(np.float32).reshape(-1, 3) for x in outputs]
