#include "plait/driver/report.h"

#include <algorithm>
#include <unordered_set>

#include "plait/ir/rewrite.h"
#include "plait/passes/copies.h"
#include "plait/passes/memory.h"

namespace plait {
namespace {

bool reads_a_tensor(const Expr& expr) { return !find_all(expr, ExprKind::Read).empty(); }

// The terms of every sum of products of two tensors.
int64_t count_macs(const Graph& graph) {
  int64_t macs = 0;
  for (const Tensor& tensor : topological_order(graph)) {
    if (!tensor->body || !tensor->body->has_reduce) continue;
    for (const Expr& sum : find_all(tensor->body, ExprKind::Reduce)) {
      const Expr& term = sum->operands[0];
      const bool is_contraction = sum->op == Op::Add && is_apply(term, Op::Mul) &&
                                  term->operands[0] != term->operands[1] &&
                                  std::ranges::all_of(term->operands, reads_a_tensor);
      if (is_contraction) macs += tensor->size() * element_count(extents_of(sum->axes));
    }
  }
  return macs;
}

}  // namespace

Report make_report(const Graph& source, const Program& program) {
  Report report{.arena_bytes = program.arena_bytes,
                .peak_live_bytes = peak_live_bytes(program),
                .macs = count_macs(source)};
  std::unordered_set<Buffer> weights;
  for (const Call& call : program.calls) {
    report.kernels.push_back({call.tensor, call.ops});
    for (const auto& [buffer, offset] : call.arguments) {
      if (buffer->space == Space::Constant && weights.insert(buffer).second) {
        report.weight_bytes += buffer->bytes();
      }
    }
  }
  for (const Copy& copy : find_copies(program)) {
    report.copies.push_back({program.calls[copy.call].ops.back(), copy.bytes, copy.reason});
    report.copied_bytes += copy.bytes;
  }
  return report;
}

}  // namespace plait
