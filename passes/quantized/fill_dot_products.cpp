// Lengthens a sum of bytes to whole dot products, with terms that have no weight.
//
//   sum(c: 99, x[c] * w[o, c])   =>   sum(c: 100, (c < 99 ? x[c] : 0) * w'[o, c])
#include <algorithm>
#include <utility>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/constant_operands.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"
#include "quantized/shifted_input.h"

namespace plait {
namespace {

// Null if that would add too many terms, or no axis is a subscript of the weights by itself.
Expr in_whole_groups(const Expr& sum, const Operands& product, const ShiftedInput& input,
                     int64_t terms) {
  const Expr& weights = product.constant->operands[0];
  const auto is_channel = [&](const Var& axis) {
    return !axis.is_free() && std::ranges::count(weights->indices, Index(axis)) == 1 &&
           depends_on(input.element, axis) &&
           std::ranges::none_of(input.conditions,
                                [&](const Index& test) { return test.depends_on(axis); });
  };
  std::vector<Var> axes = sum->axes;
  const auto longest = std::ranges::max_element(
      axes, {}, [&](const Var& axis) { return is_channel(axis) ? axis.extent() : 0; });
  if (!is_channel(*longest) || longest->extent() < 3) return {};
  const Var old = std::exchange(*longest, Var(longest->name(), round_up(longest->extent(), terms)));
  const Substitution longer{{old, *longest}};
  const Conditions is_real{below(*longest, old.extent())};
  const size_t along = std::ranges::find(weights->indices, Index(old)) - weights->indices.begin();
  Shape shape = weights->tensor->shape;
  shape[along] = longest->extent();
  const Tensor table =
      compute(weights->tensor->name, shape,
              [&](const std::vector<Index>& at) {
                return if_then_else({below(at[along], old.extent())}, read(weights->tensor, at),
                                    literal(weights->dtype, 0));
              },
              {"constant"});
  const Expr factor = substitute(product.varying, longer);
  std::vector<Index> at = weights->indices;
  at[along] = *longest;
  return reduce(Op::Add, axes,
                if_then_else(is_real, factor, literal(DType::Int32, 0)) *
                    cast(DType::Int32, read(table, at)));
}

}  // namespace

Graph fill_dot_products(const Graph& graph, VectorDot dot) {
  const int64_t terms = dot == VectorDot::Halfwords ? 2 : 4;
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) {
    const Expr sum = tensor->body && dot != VectorDot::None ? find_reduction(tensor->body) : Expr();
    if (!sum || sum->op != Op::Add || sum->dtype != DType::Int32) return tensor;
    const std::optional<Operands> product = split_constant(sum->operands[0], Op::Mul);
    const auto input = product ? match_shifted_input(product->varying) : std::nullopt;
    if (!product || !input || !input->element->tensor || byte_size(input->element->dtype) != 1 ||
        product->constant->kind != ExprKind::Cast)
      return tensor;
    const Expr& weights = product->constant->operands[0];
    const auto is_whole = [&](const Var& axis) { return axis.extent() % terms == 0; };
    if (!weights->tensor || is_depthwise(input->element, weights) ||
        std::ranges::any_of(sum->axes, is_whole))
      return tensor;
    const Expr filled = in_whole_groups(sum, *product, *input, terms);
    return filled ? with_body(tensor, replaced(tensor->body, sum, filled)) : tensor;
  });
}

}  // namespace plait
