// Stores in one byte each the weights that a zero point has pushed out of an int8.
//
//   y[p, o] = sum(k: x[p, k] * int32(w[o, k])), for w from -151 to 104
//   =>  t[p] = sum(k: x[p, k]) * -23;  y[p, o] = sum(k: x[p, k] * int32(w8[o, k])) + t[p]
//
// That halves their memory, and suits the dot products. The new sum is shared by all of a pixel's
// channels, so a depthwise layer has none to gain, and keeps halfwords.
#include <algorithm>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/constant_operands.h"
#include "graph/filters.h"
#include "graph/inlining.h"
#include "plait/passes/graph.h"
#include "quantized/shifted_input.h"
#include "quantized/value_range.h"

namespace plait {
namespace {

// With fewer results for each new sum, it costs more than it saves.
constexpr int64_t kMinChannels = 4;

// For each filter, the numbers that can be taken from its weights to leave them in an int8.
std::vector<ValueRange> possible_centres(Filters& filters) {
  std::vector<ValueRange> centres;
  for (size_t k = 0; k < filters.size(); ++k) {
    const auto [least, most] = std::ranges::minmax(filters.values(k));
    centres.push_back({most - INT8_MAX, least - INT8_MIN});
  }
  return centres;
}

// One for all filters if there is one, and that as near to zero as can be. Null if one has none.
Expr choose_centres(const std::vector<ValueRange>& centres, const VarSet& own, DType type) {
  ValueRange common = centres[0];
  const Array each = Array::allocate(type, extents_of(own));
  for (size_t k = 0; k < centres.size(); ++k) {
    if (centres[k].min > centres[k].max) return {};
    common = {std::max(common.min, centres[k].min), std::min(common.max, centres[k].max)};
    each.set(static_cast<int64_t>(k), Scalar::from_float(type, centres[k].min));
  }
  return common.min <= common.max ? literal(type, std::clamp(0.0, common.min, common.max))
                                  : read(constant("centres", each), as_indices(own));
}

Tensor centre_in(const Tensor& tensor) {
  const Expr sum = tensor->kind == TensorKind::Compute ? find_reduction(tensor->body) : Expr();
  if (!sum || sum->op != Op::Add || sum->dtype != DType::Int32) return tensor;
  const std::optional<Operands> product = split_constant(sum->operands[0], Op::Mul);
  if (!product || !match_shifted_input(product->varying)) return tensor;
  const auto& [input, wide] = *product;
  const Expr weights = wide->kind == ExprKind::Cast ? wide->operands[0] : wide;
  if (!is_integer(weights->dtype) || weights->dtype == DType::Int8 ||
      byte_size(weights->dtype) > 4 || !ValueRange::of(weights->dtype).fits(sum->dtype) ||
      std::ranges::any_of(weights->vars, &Var::is_free) ||
      !std::ranges::all_of(weights->indices, is_injective) || weights->vars.empty())
    return tensor;
  std::optional<Filters> filters = Filters::of(weights, sum->axes);
  if (!filters || filters->size() == 0) return tensor;

  const auto sum_with = [&](DType type, const Expr& values) {
    return reduce(Op::Add, sum->axes,
                  input * cast(sum->dtype, tabulate(weights->tensor->name, axes_in_order(weights),
                                                    cast(type, values))));
  };
  const Expr centres =
      choose_centres(possible_centres(*filters), own_axes(weights, sum->axes), sum->dtype);
  if (centres == literal(sum->dtype, 0))
    return with_body(tensor, replaced(tensor->body, sum, sum_with(DType::Int8, weights)));
  const Expr inputs = reduce(Op::Add, sum->axes, input);
  if (!centres || usual_points(sum->vars) < kMinChannels * usual_points(inputs->vars)) {
    if (weights->dtype == DType::Int16 || !value_range(weights).fits(DType::Int16)) return tensor;
    return with_body(tensor, replaced(tensor->body, sum, sum_with(DType::Int16, weights)));
  }
  std::vector<Var> pixels = tensor->axes;
  std::erase_if(pixels,
                [&](const Var& axis) { return axis.extent() > 1 && !depends_on(inputs, axis); });
  const bool is_shared = centres->vars.empty();
  const Expr total = read(
      compute(tensor->name + ".inputs", pixels, is_shared ? inputs * centres : inputs, {"sum"}),
      as_indices(pixels));
  return replace_sum(tensor, sum, sum_with(DType::Int8, wide - centres),
                     is_shared ? total : total * centres);
}

}  // namespace

Graph centre_weights(const Graph& graph) {
  return rewrite(graph, [](const Tensor& tensor, const Tensor&) { return centre_in(tensor); });
}

}  // namespace plait
