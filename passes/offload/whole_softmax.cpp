//   m = max(k: x[i, k]);  s = sum(k: exp[m - x[i, k]]);  y[i, j] = int8(exp[m - x[i, j]] / s ..)
//   =>  y[i, j] = softmax_stand_in(x[i, k], k, ..)
#include "offload/whole_softmax.h"

#include <algorithm>
#include <bit>

#include "analysis/subexpressions.h"
#include "graph/inlining.h"
#include "offload/other_forms.h"
#include "offload/symbols.h"
#include "plait/ir/rewrite.h"
#include "plait/ops/rescale.h"
#include "quantized/shifted_input.h"

namespace plait::accelerator {
namespace {

using ops::quantized::int32;

// The statistics of each row, and last the one tensor of bytes that reads them. Or else empty.
std::vector<Tensor> steps_from(const Tensor& greatest, const ReaderLists& readers) {
  std::vector<Tensor> steps{greatest};
  Tensor last;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const Tensor& reader : readers.at(steps[i])) {
      if (!reader || reader->kind != TensorKind::Compute) return {};
      if (reader->dtype == DType::Int8 && (!last || last == reader)) {
        last = reader;
      } else if (reader->tag.op != "softmax" || reader->dtype == DType::Int8) {
        return {};
      } else if (std::ranges::count(steps, reader) == 0) {
        steps.push_back(reader);
      }
    }
  }
  if (!last) return {};
  steps.push_back(last);
  return steps;
}

// A softmax that came from floats has a scale and a zero point of its own. This tries it on shares
// from none to all of a row whose exponentials add up to the first in the table, which is 1.
bool counts_in_256ths(const std::vector<Tensor>& steps, const Evaluator& evaluate) {
  constexpr int64_t kParts = 4096;
  Expr body = steps.back()->body;
  std::vector<Expr> entries = find_all(body, ExprKind::Read);
  std::erase_if(entries,
                [](const Expr& each) { return each->tensor->kind != TensorKind::Constant; });
  if (entries.size() != 1 || entries[0]->dtype != DType::Int32) return false;
  const int64_t one = entries[0]->tensor->data.get(0).as_int();
  const Var part("part", kParts + 1);
  body = replaced(body, entries[0], cast(DType::Int32, index_value(Index(part) * (one / kParts))));
  body = rewrite(body, [&](const Expr& node) {
    const bool is_step = node->tensor && std::ranges::count(steps, node->tensor) > 0;
    return is_step ? cast(node->dtype, int32(one)) : node;
  });
  if (body->vars != VarSet{part} || !find_all(body, ExprKind::Read).empty()) return false;
  const Array given = evaluate({.outputs = {{"steps", compute("steps", {part}, body)}}})[0];
  for (int64_t i = 0; i <= kParts; ++i) {
    const int64_t wanted = std::min<int64_t>(((256 * i) + (kParts / 2)) / kParts, 255) + INT8_MIN;
    if (std::abs(given.get(i).as_int() - wanted) > (i == 0 ? 0 : 1)) return false;
  }
  return true;
}

}  // namespace

std::optional<Candidate> whole_softmax(const Tensor& greatest, const ReaderLists& readers,
                                       const Evaluator& evaluate) {
  const Expr& rows = greatest->body;
  if (greatest->tag.op != "softmax" || rows->kind != ExprKind::Reduce || rows->op != Op::Max ||
      rows->axes.size() != 1)
    return std::nullopt;
  const std::vector<Tensor> steps = steps_from(greatest, readers);
  const auto scaled = std::ranges::find_if(
      steps, [](const Tensor& step) { return step->tag.attributes.contains("scale"); });
  if (scaled == steps.end()) return std::nullopt;
  const Tensor& last = steps.back();
  const std::vector<Expr> peaks = reads_of(last->body, greatest);
  if (peaks.size() != 1 || (last->tag.op != "softmax" && !counts_in_256ths(steps, evaluate)))
    return std::nullopt;

  // A zero point changes no difference between two elements.
  const std::optional<ShiftedInput> shifted = match_shifted_input(rows->operands[0]);
  const Expr element = substitute(shifted ? shifted->element : rows->operands[0],
                                  pair_up(greatest->axes, peaks[0]->indices));
  const Var& along = rows->axes[0];
  const auto axis = std::ranges::find_if(last->axes, [&](const Var& each) {
    return each.extent() == along.extent() && !depends_on(element, each) &&
           holds(last->body, substitute(element, {{along, each}}));
  });
  if (element->dtype != DType::Int8 || axis == last->axes.end()) return std::nullopt;

  std::vector<Var> axes = last->axes;
  std::erase(axes, *axis);
  axes.push_back(*axis);
  const Tensor meant = ops::quantized::softmax(
      compute(last->name, axes, substitute(element, {{along, *axis}})),
      std::bit_cast<double>((*scaled)->tag.attributes.at("scale").at(0)), false);
  const std::vector<int64_t>& multiplier = meant->tag.attributes.at("input_multiplier");
  Candidate whole{
      .chain = steps,
      .part = last->body,
      .value = softmax_stand_in(element, along, kept_number("multiplier", {multiplier[0]}),
                                kept_number("shift", {multiplier[1]})),
      .is_output = std::ranges::count(readers.at(last), nullptr) > 0,
      .stands_for = read(meant, as_indices(axes))};
  add_ops(last, whole.ops);
  return whole;
}

}  // namespace plait::accelerator
