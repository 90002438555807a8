// Unrolls a transform, and makes a literal of each entry of its matrices. The zeros' terms go.
//
//   for i in 0..3 unrolled { acc[0] += m[i] * x[i] }, with m = {1, 0, 2}
//   =>  acc[0] += x[0];  acc[0] += 2 * x[2]
#include "plait/ir/rewrite.h"
#include "plait/passes/loops.h"

namespace plait {

Stmt inline_matrices(const Stmt& stmt) {
  return rewrite(unroll_loops(stmt), [](const Stmt& node) {
    if (node->combine != Op::Add || !is_apply(node->value, Op::Mul)) return node;
    const Expr& entry = node->value->operands[0];
    const Expr& operand = node->value->operands[1];
    if (!entry->buffer || entry->buffer->space != Space::Constant || !entry->vars.empty()) {
      return node;
    }
    const Scalar weight = entry->buffer->data.get(entry->indices[0].constant());
    if (weight.as_float() == 0) return block({});
    const Expr term = weight.as_float() == 1 ? operand : literal(weight) * operand;
    return store(node->buffer, node->index, term, Op::Add);
  });
}

}  // namespace plait
