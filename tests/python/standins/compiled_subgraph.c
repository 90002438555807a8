/* The entry of the library that compiled_subgraph.py builds. No stand-in links this file. */
#include "subgraph.h"

static _Alignas(SUBGRAPH_ARENA_ALIGN) char arena[SUBGRAPH_ARENA_BYTES + 1];

int compiled_subgraph_entry(const void* const inputs[], void* const outputs[]) {
  return subgraph_run(arena, inputs, outputs);
}
