// Has the readers of narrow weights widen them, so that fold_constants finds nothing wide to store.
//
//   w[o, k] = float32(q[o, k]) * s[o];  y[o] = sum(k: x[k] * w[o, k])
//   =>  y[o] = sum(k: x[k] * (float32(q[o, k]) * s[o]))
//
// Making a token reads each weight once, so its time goes with their bytes. So does a chip's flash.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include <array>
#include "analysis/access.h"
#include "graph/inlining.h"
#include "plait/ir/bit_field.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"

namespace plait {
namespace {

constexpr int64_t kMinElements = 4096;
constexpr double kMinGrowth = 1.25;
constexpr int64_t kMaxNodes = 32;
// A convolution that uses each weight so often gains more from Winograd's algorithm.
constexpr int64_t kMinUsesToWiden = 128;

bool is_cheap(const Expr& body) {
  bool is_so = count_nodes(body) <= kMaxNodes;
  visit(body, [&](const Expr& node) {
    constexpr std::array kOps{Op::Add, Op::Sub, Op::Mul,       Op::And,
                              Op::Or,  Op::Xor, Op::ShiftLeft, Op::ShiftRight};
    is_so = is_so && node->kind != ExprKind::If && node->kind != ExprKind::Reduce &&
            std::ranges::none_of(node->indices, &Index::is_checked) &&
            (node->kind != ExprKind::Apply || std::ranges::count(kOps, node->op) > 0);
  });
  return is_so;
}

class Inliner {
 public:
  explicit Inliner(bool may_grow) : may_grow_(may_grow) {}

  Tensor operator()(const Tensor& tensor) {
    const auto is_known = [&](const Tensor& producer) { return known_.contains(producer); };
    if (tensor->depends_on_input || !std::ranges::all_of(tensor->producers, is_known)) {
      if (tensor->kind != TensorKind::Compute || prefers_wide_weights(tensor)) return tensor;
      return inline_reads(tensor, [&](const Expr& element) {
        const Expr definition = widens_weights(element->tensor) ? unpacked(element) : Expr();
        // Whole integers are left to narrow_products, which knows what the CPU multiplies.
        return definition && (is_float(element->dtype) || is_bit_field(definition)) ? definition
                                                                                    : Expr();
      });
    }
    known_.insert(tensor);
    if (tensor->kind != TensorKind::Compute || tensor->size() < kMinElements) return tensor;
    const Tensor whole =
        inline_reads(tensor, [&](const Expr& element) { return unpacked(element); });
    if (grows(whole) && is_cheap(whole->body)) unpacking_[tensor] = whole;
    return tensor;
  }

 private:
  static bool is_bit_field(const Expr& value) {
    return value->kind == ExprKind::Cast ? is_bit_field(value->operands[0])
                                         : match_bit_field(value).has_value();
  }

  Expr unpacked(const Expr& element) const {
    const auto found = unpacking_.find(element->tensor);
    return found == unpacking_.end() ? Expr()
                                     : definition_of(read(found->second, element->indices));
  }

  static bool grows(const Tensor& tensor) {
    int64_t bytes = 0;
    for (const Tensor& source : tensor->producers) bytes += source->bytes();
    return static_cast<double>(tensor->bytes()) > kMinGrowth * static_cast<double>(bytes);
  }

  // As against a broadcast or a pattern, which has no narrow form worth keeping.
  bool widens_weights(const Tensor& tensor) const {
    const auto found = unpacking_.find(tensor);
    return found != unpacking_.end() &&
           std::ranges::any_of(found->second->producers, [&](const Tensor& source) {
             return 8 * source->size() >= tensor->size();
           });
  }

  bool prefers_wide_weights(const Tensor& tensor) const {
    const Expr& sum = tensor->body;
    if (!may_grow_ || sum->kind != ExprKind::Reduce || sum->axes.size() < 3) return false;
    return std::ranges::any_of(tensor->producers, [&](const Tensor& weights) {
      return widens_weights(weights) &&
             usual_size(tensor) / kMinUsesToWiden * usual_points(sum->axes) >= weights->size();
    });
  }

  bool may_grow_;
  std::unordered_set<Tensor> known_;
  /// For each tensor that only widens, the same in terms of the narrow ones.
  std::unordered_map<Tensor, Tensor> unpacking_;
};

}  // namespace

Graph inline_unpacking(const Graph& graph, bool may_grow) {
  Inliner inliner(may_grow);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) { return inliner(tensor); });
}

}  // namespace plait
