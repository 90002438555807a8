// Writes out each Unrolled loop, which makes the offsets of a tile's accumulators constants.
//
//   for i in 0..2 unrolled { acc[i] = 0 }   =>   acc[0] = 0;  acc[1] = 0
#include "plait/passes/loops.h"

namespace plait {

Stmt unroll_loops(const Stmt& stmt) {
  return rewrite(stmt, [](const Stmt& node) {
    if (node->loop != LoopKind::Unrolled) return node;
    std::vector<Stmt> copies;
    for (int64_t i = 0; i < node->var.extent(); ++i) {
      copies.push_back(guard({i - node->begin, below(i, node->end)},
                             substitute(node->body(), {{node->var, i}})));
    }
    return block(copies);
  });
}

}  // namespace plait
