// Takes the floats out from between dequantized integers and their quantized result.
//
//   int8(clip(round((float32(sum) * s[c] + b[c]) / t) + z))   =>   int8(clip(rescale(sum + b'[c])))
//   int8(clip(round(tanh(float32(x) * s) / t) + z))           =>   table[x]
//
// Every chip then gives the same bytes, with or without a float unit, and a layer has the form that
// TFLite's have. A result may move by one step.
#include <algorithm>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/ops/rescale.h"
#include "plait/passes/graph.h"
#include "quantized/dequantized.h"
#include "quantized/fixed_point.h"

namespace plait {
namespace {

// Each choice in a formula doubles them.
constexpr int kMaxPieces = 64;

// The first float that is chosen from two, under no other condition on indices. Or null.
Expr outermost_choice(const Expr& value) {
  Expr choice;
  visit(value, [&](const Expr& node) {
    const bool is_extreme = (is_apply(node, Op::Min) || is_apply(node, Op::Max)) &&
                            std::ranges::none_of(node->operands, is_constant);
    const bool chooses = node->kind == ExprKind::If || node->kind == ExprKind::Select || is_extreme;
    if (chooses && is_float(node->dtype) && !is_constant(node)) choice = node;
  });
  return choice;
}

// A comparison of a dequantized value with zero, as one of integers. Or null.
Expr compare_integers(const Expr& test) {
  if (test->kind != ExprKind::Apply || !is_comparison(test->op)) return {};
  const bool is_on_left = test->operands[1] == real(0);
  if (!is_on_left && test->operands[0] != real(0)) return {};
  const std::optional<Linear> form = linearize(test->operands[is_on_left ? 0 : 1]);
  if (!form || !form->is_product() || finite_value(form->terms[0].factor).value_or(0) <= 0)
    return {};
  const Expr& steps = form->terms[0].integer;
  const Expr zero = literal(steps->dtype, 0);
  return is_on_left ? apply(test->op, steps, zero) : apply(test->op, zero, steps);
}

bool rises_with(const Expr& value, const Expr& part) {
  const Expr any = cast(DType::Float32, read(placeholder("any", DType::Int32, {}), {}));
  const std::optional<Linear> form = linearize(replaced(value, part, any));
  return form && form->terms.size() == 1 && finite_value(form->terms[0].factor).value_or(0) > 0;
}

class Requantizer {
 public:
  Requantizer(const Tensor& tensor, const Evaluator& evaluate)
      : tensor_(tensor), evaluate_(evaluate) {}

  std::optional<FixedPoint> convert(const Expr& value) {
    const DType type = tensor_->dtype;
    if (--pieces_ < 0) return std::nullopt;
    if (value->kind == ExprKind::Literal) return FixedPoint{cast(type, value)};
    if (const std::optional<Linear> form = linearize(value); form && form->is_quantized_to(type)) {
      if (auto fixed = to_fixed_point(*form, type, tensor_->axes, evaluate_)) return fixed;
    }
    Expr result = as_table(value);
    if (!result) result = in_pieces(value);
    return result ? std::optional(FixedPoint{result}) : std::nullopt;
  }

 private:
  // Any function of one byte.
  Expr as_table(const Expr& value) const {
    const std::vector<Expr> elements = find_all(value, ExprKind::Read);
    if (elements.size() != 1 || !is_integer(elements[0]->dtype) ||
        byte_size(elements[0]->dtype) != 1)
      return {};
    const Var each("byte", ops::quantized::kValues);
    const Expr entry = replaced(value, elements[0], cast(elements[0]->dtype, index_value(each)));
    if (entry->vars != VarSet{each} || !entry->sizes.empty()) return {};
    const Tensor entries = compute("table", {each}, cast(tensor_->dtype, entry));
    return ops::quantized::look_up(
        constant("table", evaluate_({.outputs = {{"table", entries}}})[0]), elements[0]);
  }

  // A concatenation, a pad, a maximum of two, or a slope for the negative values.
  Expr in_pieces(const Expr& value) {
    const Expr choice = outermost_choice(value);
    if (!choice) return {};
    const bool is_select = choice->kind == ExprKind::Select;
    const Expr test = is_select ? compare_integers(choice->operands[0]) : Expr();
    if (is_select && !test) return {};
    // A maximum passes only through what never falls.
    if (choice->kind == ExprKind::Apply && !rises_with(value, choice)) return {};
    const auto then = convert(replaced(value, choice, choice->operands[is_select ? 1 : 0]));
    const auto otherwise = then ? convert(replaced(value, choice, choice->operands.back())) : then;
    if (!then || !otherwise) return {};
    if (choice->kind == ExprKind::Apply) return apply(choice->op, then->value, otherwise->value);
    return is_select ? select(test, then->value, otherwise->value)
                     : if_then_else(choice->indices, then->value, otherwise->value);
  }

  const Tensor& tensor_;
  const Evaluator& evaluate_;
  int pieces_ = 2 * kMaxPieces;
};

}  // namespace

Graph rescale_in_integers(const Graph& graph, const Evaluator& evaluate) {
  Dequantized dequantized;
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) {
    if (tensor->kind != TensorKind::Compute || tensor->body->kind != ExprKind::Cast ||
        !is_integer(tensor->dtype) || byte_size(tensor->dtype) > 2 || tensor->size() == 0 ||
        tensor->body->operands[0]->dtype != DType::Float32)
      return tensor;
    TensorNode node = *tensor;
    const Expr value = dequantized.open(tensor->body->operands[0], node.merged);
    if (!value || !is_quantization(value)) return tensor;
    const std::optional<FixedPoint> fixed = Requantizer(tensor, evaluate).convert(value);
    if (!fixed) return tensor;
    node.body = fixed->value;
    node.tag = fixed->tag.value_or(Tag{"requantize"});
    return make_tensor(std::move(node));
  });
}

}  // namespace plait
