#include "offload/near_miss.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/constant_operands.h"
#include "offload/symbols.h"
#include "plait/ir/rewrite.h"
#include "plait/ops/rescale.h"

namespace plait::accelerator {
namespace {

using ops::quantized::Formula;

constexpr size_t kMaxFormula = 160;

// What an expression multiplies or adds up, without its constants and its scalars.
std::vector<Expr> tensors_in(const Expr& value) {
  std::vector<Expr> reads = find_all(value, ExprKind::Read);
  std::erase_if(reads, [](const Expr& element) { return element->indices.empty(); });
  return reads;
}

std::optional<Formula> formula_of(const Tensor& tensor) {
  const auto found = tensor->tag.attributes.find(ops::quantized::kFormula);
  if (found == tensor->tag.attributes.end()) return std::nullopt;
  return static_cast<Formula>(found->second.at(0));
}

// Whether a subscript of the layer's reduction slides, or is padded.
bool slides(const Tensor& anchor) {
  const Expr reduction = find_reduction(anchor->body);
  const auto is_window = [&](const Index& index) {
    const auto is_tap = [&](const Var& var) { return contains(reduction->axes, var); };
    return std::ranges::any_of(index.vars(), is_tap) && !std::ranges::all_of(index.vars(), is_tap);
  };
  return reduction && (std::ranges::any_of(indices_in(reduction), is_window) ||
                       !find_all(reduction, ExprKind::If).empty());
}

bool is_matmul(const Primitive& primitive) {
  const Expr sum = find_reduction(primitive.result().body);
  return sum && is_contraction(sum) && !has_window(primitive);
}

// Of the many element-wise layers, only those that a ready-made meaning is for.
bool is_same_pair(const Primitive& primitive, const Tensor& anchor) {
  const Expr& meaning = primitive.result().body;
  const auto is_product = [](const Expr& node) {
    return node->op == Op::Mul && !tensors_in(node->operands[0]).empty() &&
           !tensors_in(node->operands[1]).empty();
  };
  const bool multiplies = std::ranges::any_of(find_all(meaning, ExprKind::Apply), is_product);
  return formula_of(anchor) == (multiplies ? Formula::Product : Formula::Sum) &&
         is_integer(meaning->dtype) &&
         std::ranges::count(primitive.operands, Role::Tensor, &Operand::role) == 2;
}

// Whether the layer is of the kind that the primitive is for.
bool resembles(const Primitive& primitive, const Tensor& anchor) {
  const Expr meant = find_reduction(primitive.result().body);
  const Expr own = find_reduction(anchor->body);
  if (!meant) return is_same_pair(primitive, anchor);
  const std::string& op = anchor->tag.op;
  if (op.starts_with("softmax") || is_softmax(primitive))
    return op.starts_with("softmax") && is_softmax(primitive) && own->op == Op::Max;
  // A search, such as an argmax, works on the value of its axis.
  if (!find_all(own, ExprKind::IndexValue).empty() ||
      std::ranges::any_of(indices_in(own), &Index::is_checked))
    return false;
  const size_t factors = tensors_in(own).size();
  if (tensors_in(meant).size() == 1) {
    // A pool is no match for any other sum or maximum, unless that is of the same type.
    return factors == 1 && meant->op == own->op &&
           (op.ends_with("pool2d") || tensors_in(own)[0]->dtype == tensors_in(meant)[0]->dtype);
  }
  return factors > 1 && (is_contraction(own) || (slides(anchor) && has_window(primitive)));
}

// `holes` are what the pattern's reads stand for.
bool fits(const Expr& pattern, const Expr& expr, std::unordered_map<Tensor, Expr>& holes) {
  if (pattern->tensor) return holes.try_emplace(pattern->tensor, expr).first->second == expr;
  if (pattern->operands.empty()) return pattern == expr;
  return pattern->kind == expr->kind && pattern->op == expr->op && pattern->dtype == expr->dtype &&
         std::ranges::equal(pattern->operands, expr->operands,
                            [&](const Expr& a, const Expr& b) { return fits(a, b, holes); });
}

int64_t count_requantizations(const Expr& meaning) {
  const auto hole = [](const char* name) { return read(placeholder(name, DType::Int32, {}), {}); };
  const Expr pattern = requantize(hole("value"), hole("multiplier"), hole("shift"));
  return std::ranges::count_if(find_all(meaning, ExprKind::Cast), [&](const Expr& node) {
    std::unordered_map<Tensor, Expr> holes;
    return fits(pattern, node, holes);
  });
}

bool has_rounded_division(const Expr& meaning) {
  return std::ranges::any_of(find_all(meaning, ExprKind::Apply), [](const Expr& node) {
    return node->op == Op::Div && !find_all(node->operands[0], ExprKind::Select).empty();
  });
}

// With no subscripts, and a short name for each tensor.
std::string sketch(const Expr& value) {
  int count = 0;
  std::string text = spell(rewrite(value, [&](const Expr& node) {
    if (node->kind == ExprKind::If) return node->operands[0];
    if (!node->tensor) return node;
    const char* kind = node->tensor->kind == TensorKind::Constant ? "c" : "x";
    return read(placeholder(kind + std::to_string(count++), node->dtype, {}), {});
  }));
  return text.size() > kMaxFormula ? text.substr(0, kMaxFormula) + "..." : text;
}

// The ready-made meaning that the layer needs and `meaning` lacks, or null.
const char* missing_helper(const Expr& meaning, const Candidate& candidate) {
  if (meaning->kind == ExprKind::Reduce) return nullptr;
  const int64_t rescalings = count_requantizations(meaning);
  for (const Tensor& tensor : candidate.chain) {
    const std::optional<Formula> kind = formula_of(tensor);
    if (kind == Formula::Sum) return rescalings < 3 ? "quantized_add" : nullptr;
    if (kind == Formula::Product) return rescalings == 0 ? "quantized_multiply" : nullptr;
    if (kind || tensor->tag.attributes.contains("multiplier"))
      return rescalings == 0 ? "requantize" : nullptr;
    if (tensor->tag.op == "avg_pool2d" && byte_size(tensor->dtype) == 1)
      return has_rounded_division(meaning) ? nullptr : "rounded_average";
  }
  return nullptr;
}

bool has_varying_divisor(const Candidate& candidate) {
  const Tensor& sums = candidate.chain.front();
  if (sums->tag.op != "avg_pool2d" || candidate.chain.size() < 2) return false;
  Expr average = candidate.chain[1]->body;
  for (const Expr& sum : reads_of(average, sums))
    average = replaced(average, sum, read(placeholder("", sum->dtype, {}), {}));
  return !average->vars.empty();
}

// The primitive's weights, if it multiplies by them as they are and the layer's need a zero point.
const Operand* lacks_zero_point(const Primitive& primitive, const Tensor& anchor) {
  const Expr own = find_reduction(anchor->body);
  const Expr meant = find_reduction(primitive.result().body);
  const std::optional<Operands> factors =
      own ? split_constant(term_of(own).value, Op::Mul) : std::nullopt;
  if (!factors || !is_contraction(meant)) return nullptr;
  for (const Operand& operand : std::views::reverse(primitive.operands)) {
    const std::vector<Expr> reads = reads_of(meant, operand.symbol);
    if (operand.role != Role::Tensor || reads.empty()) continue;
    const bool is_plain =
        std::ranges::count(meant->operands[0]->operands, cast(meant->dtype, reads[0])) > 0;
    const bool needs_one = zero_point_for(factors->constant, reads[0]->dtype).value_or(0) != 0;
    return is_plain && needs_one ? &operand : nullptr;
  }
  return nullptr;
}

std::string differing_formula(const Primitive& primitive, const Candidate& longest,
                              const Miss& reason) {
  const Tensor& anchor = longest.chain.front();
  const auto first = std::ranges::find(primitive.operands, Role::Tensor, &Operand::role);
  const std::vector<Expr> reads = tensors_in(anchor->body);
  if (first != primitive.operands.end() && !reads.empty() &&
      std::ranges::none_of(reads,
                           [&](const Expr& each) { return each->dtype == first->symbol->dtype; })) {
    const DType own = reads[0]->dtype;
    const DType wanted = first->symbol->dtype;
    return fmt::format(
        "the layer reads {}, and the primitive's '{}' is {}; {}describe a primitive for {}",
        name_of(own), first->name(), name_of(wanted),
        is_float(own) && is_integer(wanted) ? "quantize the model, or " : "", name_of(own));
  }
  if (is_softmax(primitive)) {
    return "quantized_softmax gives 256ths from the least value of its type; quantize the result "
           "with a scale of 1/256 or 1/255, and that zero point";
  }
  if (has_varying_divisor(longest)) {
    return "it leaves the padding out of its count, so its divisor varies near the edges, and a "
           "call has one divisor";
  }
  if (!anchor->body->has_reduce && reads.size() == 1) {
    return "it combines one tensor with a number or with itself, and the primitive reads two; a "
           "`table` takes any function of one byte";
  }
  const std::string_view difference = reason.what();
  if (difference.find(';') != std::string_view::npos) return reason.what();
  if (const char* helper = missing_helper(primitive.result().body, longest)) {
    return fmt::format(
        "its arithmetic is not the primitive's ({}); write the meaning with plait.accelerator.{}",
        difference, helper);
  }
  if (longest.chain.size() > 1 && is_integer(anchor->dtype))
    return fmt::format("its arithmetic is not the primitive's: {}", difference);
  return fmt::format("{}; the meaning must be all of {}, or a part that holds its {}", difference,
                     sketch(longest.value), anchor->body->has_reduce ? "reduction" : "first step");
}

std::string explain(const Primitive& primitive, const Candidate& longest, const Miss& reason) {
  const Tensor& anchor = longest.chain.front();
  const Expr& meaning = primitive.result().body;
  const bool is_formula = reason.progress == Progress::Formula;
  // A bare sum has been offered the weights in bytes. Any other miss is of operands changing
  // places.
  const Operand* weights = lacks_zero_point(primitive, anchor);
  if (weights && (is_formula || meaning->kind != ExprKind::Reduce)) {
    return fmt::format(
        "its weights have a zero point, and the primitive's '{0}' has none; quantize them "
        "symmetrically, or subtract a scalar from '{0}' if the function can",
        weights->name());
  }
  if (is_formula) return differing_formula(primitive, longest, reason);
  if (reason.progress == Progress::Axes && is_matmul(primitive) && slides(anchor)) {
    return fmt::format("{}; a window is unfolded unless it is depthwise or that breaks `ram_limit`",
                       reason.what());
  }
  return reason.what();
}

}  // namespace

std::string layer_name(const std::vector<Tensor>& chain) {
  const auto named = std::ranges::find_if(
      chain, [](const Tensor& tensor) { return tensor->name != tensor->tag.op; });
  return (named == chain.end() ? chain.front() : *named)->name;
}

std::vector<NearMiss> near_misses(const Accelerator& accelerator, const Candidate& longest,
                                  const Misses& misses) {
  const Tensor& anchor = longest.chain.front();
  // A depthwise primitive has nothing to add about a convolution that another one nearly takes.
  bool has_right_window = false;
  for (size_t i = 0; i < misses.size(); ++i)
    has_right_window |=
        has_window(accelerator.primitives[i]) && misses[i].get().progress > Progress::Axes;
  std::vector<NearMiss> found;
  for (size_t i = 0; i < misses.size(); ++i) {
    const Primitive& primitive = accelerator.primitives[i];
    const Miss& reason = misses[i].get();
    if (primitive.result().body->has_reduce != anchor->body->has_reduce ||
        (reason.progress == Progress::Formula && !resembles(primitive, anchor)) ||
        (reason.progress == Progress::Axes && has_right_window) ||
        (is_matmul(primitive) && slides(anchor) && has_convolution(accelerator)))
      continue;
    found.push_back({layer_name(longest.chain), anchor->tag.op, primitive.name,
                     explain(primitive, longest, reason)});
  }
  return found;
}

}  // namespace plait::accelerator
