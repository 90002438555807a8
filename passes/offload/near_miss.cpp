#include "offload/near_miss.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/access.h"
#include "offload/symbols.h"
#include "plait/ir/rewrite.h"
#include "plait/ops/rescale.h"

namespace plait::accelerator {
namespace {

constexpr size_t kMaxFormula = 160;

// What an expression multiplies or adds up, without its constants and its scalars.
std::vector<Expr> tensors_in(const Expr& value) {
  std::vector<Expr> reads = find_all(value, ExprKind::Read);
  std::erase_if(reads, [](const Expr& element) { return element->indices.empty(); });
  return reads;
}

bool resembles(const Primitive& primitive, const Tensor& anchor) {
  const Expr& meaning = primitive.result().body;
  const std::vector<Expr> own = tensors_in(anchor->body);
  if (!meaning->has_reduce) {
    // Of the many element-wise layers, only those that a ready-made meaning is for.
    return anchor->tag.attributes.contains(ops::quantized::kFormula) &&
           is_integer(meaning->dtype) && own.size() == tensors_in(meaning).size();
  }
  const Expr reduction = find_reduction(meaning);
  // The steps of a quantized softmax are like no primitive's.
  if (anchor->tag.attributes.contains("input_multiplier")) return false;
  if (tensors_in(reduction).size() > 1) return own.size() > 1;
  return own.size() == 1 && reduction->op == find_reduction(anchor->body)->op;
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

const char* ready_made_for(const Candidate& candidate) {
  using ops::quantized::Formula;
  for (const Tensor& tensor : candidate.chain) {
    const auto& [op, attributes] = tensor->tag;
    if (const auto formula = attributes.find(ops::quantized::kFormula);
        formula != attributes.end()) {
      const auto kind = static_cast<Formula>(formula->second.at(0));
      return kind == Formula::Sum       ? "quantized_add"
             : kind == Formula::Product ? "quantized_multiply"
                                        : "requantize";
    }
    if (attributes.contains("multiplier")) return "requantize";
    if (op == "avg_pool2d" && tensor->dtype == DType::Int32) return "rounded_average";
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
  const std::string_view difference = reason.what();
  if (difference.find(';') != std::string_view::npos) return reason.what();
  if (const char* helper = ready_made_for(longest)) {
    return fmt::format(
        "its arithmetic is not the primitive's ({}); write the meaning with plait.accelerator.{}",
        difference, helper);
  }
  return fmt::format("{}; the meaning must be all of {}, or a part that holds its {}", difference,
                     sketch(longest.value), anchor->body->has_reduce ? "reduction" : "first step");
}

}  // namespace

std::string layer_name(const std::vector<Tensor>& chain) {
  const auto named = std::ranges::find_if(
      chain, [](const Tensor& tensor) { return tensor->name != tensor->tag.op; });
  return (named == chain.end() ? chain.front() : *named)->name;
}

std::optional<NearMiss> near_miss(const Primitive& primitive,
                                  const std::vector<Candidate>& candidates, const Miss& reason) {
  const Candidate& longest = candidates.back();
  const Tensor& anchor = longest.chain.front();
  const bool is_formula = reason.progress == Progress::Formula;
  if (is_formula && !resembles(primitive, anchor)) return std::nullopt;
  return NearMiss{layer_name(longest.chain), anchor->tag.op, primitive.name,
                  is_formula ? differing_formula(primitive, longest, reason) : reason.what()};
}

}  // namespace plait::accelerator
