#include "quantized/dequantized.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "analysis/access.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/ops/rescale.h"
#include "quantized/linear_form.h"
#include "quantized/shifted_input.h"
#include "quantized/value_range.h"

namespace plait {
namespace {

constexpr int kMaxOpened = 64;
constexpr int kMaxNesting = 4;
// The fractional bits of a softmax's weights.
constexpr int kSoftmaxBits = 30;

// float32(int32(element) - zero_point) * scale, with a positive number for a scale.
struct Monotonic {
  ShiftedInput input;
  Expr scale;
};

std::optional<Monotonic> match_monotonic(const Expr& value) {
  const std::optional<Linear> form = value ? linearize(value) : std::nullopt;
  if (!form || !form->is_product()) return std::nullopt;
  const auto& [integer, scale] = form->terms[0];
  const std::optional<ShiftedInput> input = match_shifted_input(integer);
  if (!input || !input->conditions.empty() || byte_size(input->element->dtype) > 2 ||
      finite_value(scale).value_or(0) <= 0)
    return std::nullopt;
  return Monotonic{*input, scale};
}

Expr definition(const Expr& element) {
  return element->tensor && element->tensor->kind == TensorKind::Compute ? definition_of(element)
                                                                         : Expr();
}

// What `statistic` reduces by `op`, if that is along the whole of `axis`. Otherwise null.
Expr term_along(const Expr& statistic, Op op, const Var& axis) {
  const Expr whole = definition(statistic);
  const bool is_along =
      whole && whole->kind == ExprKind::Reduce && whole->op == op && whole->axes.size() == 1 &&
      lengths_of(whole->axes) == lengths_of(std::vector{axis}) && !depends_on(statistic, axis);
  return is_along ? substitute(whole->operands[0], {{whole->axes[0], axis}}) : Expr();
}

// Like `tensor`, with a body of another type.
Expr new_element(const Tensor& tensor, const Expr& body) {
  return read(with_body(tensor, body), as_indices(tensor->axes));
}

Tensor falling_exponentials(double scale) {
  const Array array = Array::allocate(DType::Int32, {ops::quantized::kValues});
  for (int64_t i = 0; i < array.size(); ++i) {
    const double weight = std::ldexp(std::exp(-scale * static_cast<double>(i)), kSoftmaxBits);
    array.set(i, Scalar::from_float(DType::Int32, std::round(weight)));
  }
  return constant("exp", array);
}

}  // namespace

struct Dequantized::Walk {
  std::vector<std::string> ops;
  std::unordered_map<Digest, Expr, Digest::Hash> opened;
  int budget = kMaxOpened;
};

Expr Dequantized::open(const Expr& expr, std::vector<std::string>& ops) {
  Walk walk;
  const Expr result = open(expr, walk);
  ops = std::move(walk.ops);
  return walk.budget < 0 ? Expr() : result;
}

Expr Dequantized::open(const Expr& expr) {
  std::vector<std::string> ops;
  return open(expr, ops);
}

Expr Dequantized::open(const Expr& expr, Walk& walk) {
  return rewrite(expr, [&](const Expr& node) {
    if (!node->tensor || node->tensor->kind != TensorKind::Compute) return node;
    if (const auto known = walk.opened.find(node->digest); known != walk.opened.end())
      return known->second;
    const Tensor source = node->dtype == DType::Float32 ? twin_of(node->tensor) : node->tensor;
    const Expr& body = source->body;
    const bool centres =
        node->dtype == DType::Int32 && (body->kind == ExprKind::Cast || is_apply(body, Op::Sub));
    if (body->has_reduce ||
        (node->dtype != DType::Float32 && node->dtype != DType::Bool && !centres))
      return node;
    if (body->depth > kMaxInlinedDepth) walk.budget = 0;
    const Expr inlined = --walk.budget < 0 ? Expr() : definition_of(read(source, node->indices));
    if (!inlined) return node;
    const Expr whole = open(inlined, walk);
    if (whole->depth > 2 * kMaxInlinedDepth) walk.budget = -1;
    add_ops(source, walk.ops);
    return walk.opened[node->digest] = walk.budget < 0 ? node : whole;
  });
}

Tensor Dequantized::twin_of(const Tensor& tensor) {
  if (const auto known = twins_.find(tensor); known != twins_.end()) return known->second;
  if (nesting_ == kMaxNesting) return tensor;
  ++nesting_;
  const Expr body =
      tensor->body->kind == ExprKind::Reduce ? reduce_integers(tensor) : softmax_of_bytes(tensor);
  --nesting_;
  return twins_[tensor] = body ? with_body(tensor, body) : tensor;
}

Expr Dequantized::reduce_integers(const Tensor& tensor) {
  const Expr& whole = tensor->body;
  const auto [conditions, value] = term_of(whole);
  const Expr term = open(value);
  if (!term) return {};
  if (whole->op == Op::Max || whole->op == Op::Min) {
    const std::optional<Monotonic> found = match_monotonic(term);
    if (!found) return {};
    const Expr& element = found->input.element;
    const Expr padded =
        if_then_else(conditions, element, literal(identity_of(whole->op, element->dtype)));
    const Expr extreme = new_element(tensor, reduce(whole->op, whole->axes, padded));
    const Expr& zero_point = found->input.zero_point;
    return cast(DType::Float32, cast(zero_point->dtype, extreme) - zero_point) * found->scale;
  }
  const std::optional<Linear> form = whole->op == Op::Add ? linearize(term) : std::nullopt;
  if (!form || !form->is_product()) return {};
  const auto& [integer, factor] = form->terms[0];
  const auto is_summed = [&](const Var& axis) { return depends_on(factor, axis); };
  const ValueRange range = sum_range(whole->axes, integer);
  if (std::ranges::any_of(whole->axes, is_summed) || !range.fits(DType::Int64)) return {};
  const DType type = range.fits(DType::Int32) ? DType::Int32 : DType::Int64;
  const Expr padded = if_then_else(conditions, cast(type, integer), literal(type, 0));
  return cast(DType::Float32, new_element(tensor, reduce(Op::Add, whole->axes, padded))) * factor;
}

// exp(x - max(x)) / its sum. The exponentials come from a table, and the greatest of them is 1.
Expr Dequantized::softmax_of_bytes(const Tensor& tensor) {
  if (!is_apply(tensor->body, Op::Div)) return {};
  const Expr& weight = tensor->body->operands[0];
  const Expr& total = tensor->body->operands[1];
  const Expr power = definition(weight);
  if (!power || !is_apply(power, Op::Exp)) return {};
  const Expr logit =
      power->operands[0]->tensor ? definition(power->operands[0]) : power->operands[0];
  if (!logit || !is_apply(logit, Op::Sub)) return {};
  const Expr value = open(logit->operands[0]);
  const auto axis = std::ranges::find_if(tensor->axes, [&](const Var& each) {
    const Expr compared = term_along(logit->operands[1], Op::Max, each);
    return term_along(total, Op::Add, each) == weight && compared && open(compared) == value;
  });
  if (axis == tensor->axes.end()) return {};
  const std::optional<Monotonic> x = match_monotonic(value);
  const std::optional<Monotonic> peak = match_monotonic(open(logit->operands[1]));
  if (!x || !peak || byte_size(x->input.element->dtype) != 1) return {};

  const auto wide = [](const Expr& value) { return cast(DType::Int64, value); };
  const Expr steps = cast(DType::Int32, peak->input.element) - cast(DType::Int32, x->input.element);
  const Expr term =
      wide(ops::quantized::look_up(falling_exponentials(x->scale->value.as_float()), steps));
  const Var each = make_axes(lengths_of(std::vector{*axis}), "k")[0];
  std::vector<Var> rows = tensor->axes;
  std::erase(rows, *axis);
  // An accelerator's softmax needs the scale, which the table has absorbed.
  Tag tag = tensor->tag;
  tag.attributes["scale"] = {std::bit_cast<int64_t>(x->scale->value.as_float())};
  const auto for_each_row = [&](const Expr& value) {
    return read(compute(tensor->name, rows, value, tag), as_indices(rows));
  };
  const Expr sum = for_each_row(reduce(Op::Add, {each}, substitute(term, {{*axis, each}})));
  const Expr reciprocal =
      for_each_row(cast(DType::Int32, literal(DType::Int64, std::exp2(2 * kSoftmaxBits)) / sum));
  const Expr share =
      apply(Op::ShiftRight, term * wide(reciprocal), literal(DType::Int64, kSoftmaxBits));
  return cast(DType::Float32, cast(DType::Int32, share)) * real(std::exp2(-kSoftmaxBits));
}

}  // namespace plait
