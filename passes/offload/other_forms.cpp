#include "offload/other_forms.h"

#include <algorithm>
#include <numeric>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/constant_operands.h"
#include "offload/symbols.h"
#include "plait/ir/rewrite.h"
#include "plait/ops/rescale.h"
#include "quantized/shifted_input.h"
#include "quantized/value_range.h"

namespace plait::accelerator {
namespace {

using ops::quantized::int32;

struct Product {
  Expr sum, input, weights;
};

std::optional<Product> match_product(const Expr& value) {
  const Expr sum = find_reduction(value);
  const std::optional<Operands> factors =
      sum && sum->op == Op::Add ? split_constant(sum->operands[0], Op::Mul) : std::nullopt;
  return factors ? std::optional(Product{sum, factors->varying, factors->constant}) : std::nullopt;
}

// A pool has no weights.
std::optional<Product> match_sum(const Expr& value) {
  if (std::optional<Product> product = match_product(value)) return product;
  const Expr pool = find_reduction(value);
  return pool && pool->op == Op::Add ? std::optional(Product{pool, pool->operands[0], {}})
                                     : std::nullopt;
}

template <class Rewrite>
std::vector<Candidate> rewritten(std::vector<Candidate> candidates, const Rewrite& rewrite) {
  std::vector<Candidate> changed;
  for (Candidate& candidate : candidates) {
    if (rewrite(candidate)) changed.push_back(std::move(candidate));
  }
  return changed;
}

Expr padded_with_zero_point(const ShiftedInput& input) {
  return if_then_else(input.conditions, input.element, input.narrow_zero_point());
}

bool fold_zero_point(Candidate& candidate, const Evaluator& evaluate) {
  const std::optional<Product> product = match_sum(candidate.value);
  const auto input = product && is_integer(product->sum->dtype)
                         ? match_shifted_input(product->input)
                         : std::nullopt;
  if (!product || !input || !input->is_shifted() || input->zero_point->kind != ExprKind::Literal)
    return false;
  const Expr& sum = product->sum;
  const auto weighted_sum = [&](const Expr& term) {
    return reduce(Op::Add, sum->axes, product->weights ? term * product->weights : term);
  };
  const Expr raw = weighted_sum(cast(sum->dtype, padded_with_zero_point(*input)));
  const Expr total = weighted_sum(-input->zero_point);
  const Array table = evaluate({.outputs = {{"bias", compute("bias", total->vars, total)}}})[0];
  const Expr addend = read(constant("bias", table), as_indices(total->vars));
  if (candidate.value == sum) {
    candidate.value = raw;
    candidate.addend = addend;
    return true;
  }
  for (const Expr& node : find_all(candidate.value, ExprKind::Apply)) {
    const std::optional<Operands> biased = split_constant(node, Op::Add);
    if (!biased || biased->varying != sum) continue;
    candidate.value = replaced(candidate.value, node, raw + (biased->constant + addend));
    break;
  }
  candidate.value = replaced(candidate.value, sum, raw + addend);
  return true;
}

bool narrow_weights(Candidate& candidate) {
  const std::optional<Product> product = match_product(candidate.value);
  if (!product || candidate.value != product->sum || is_depthwise(product->input, product->weights))
    return false;
  const auto& [sum, input, weights] = *product;
  const int64_t zero_point = zero_point_for(weights, DType::Int8).value_or(0);
  if (zero_point == 0) return false;
  const Expr bytes = cast(DType::Int8, weights + int32(zero_point));
  candidate.value = reduce(Op::Add, sum->axes, input * cast(DType::Int32, bytes));
  const Expr inputs = reduce(Op::Add, sum->axes, input);
  const Tensor totals =
      compute(candidate.chain.back()->name + ".inputs", inputs->vars, inputs, {"sum"});
  const Expr addend = read(totals, as_indices(inputs->vars)) * int32(-zero_point);
  candidate.addend = candidate.addend ? addend + candidate.addend : addend;
  return true;
}

bool store_padding(Candidate& candidate) {
  const std::optional<Product> product = match_sum(candidate.value);
  if (!product || !is_integer(product->sum->dtype) || product->input->kind != ExprKind::Cast)
    return false;
  const Expr& padded = product->input->operands[0];
  if (padded->kind != ExprKind::If || !padded->operands[0]->tensor || !is_view(padded) ||
      padded->operands[1]->kind != ExprKind::Literal)
    return false;
  // Each subscript and each condition is a multiple of some line, which becomes an axis.
  std::vector<Index> lines;
  std::vector<Var> axes;
  const auto on_axes = [&](std::vector<Index> indices) {
    for (Index& index : indices) {
      if (index.is_constant()) continue;
      int64_t factor = 0;
      for (const Term& term : index.terms()) factor = std::gcd(factor, term.coefficient);
      Index line = floor_div(index - index.constant(), factor);
      if (index.terms()[0].coefficient < 0) {
        line = -line;
        factor = -factor;
      }
      const int64_t least = line.range().min;
      const size_t i = std::ranges::find(lines, line - least) - lines.begin();
      if (i == lines.size()) {
        lines.push_back(line - least);
        axes.emplace_back("i" + std::to_string(i), lines.back().range().max + 1);
      }
      index = ((Index(axes[i]) + least) * factor) + index.constant();
    }
    return indices;
  };
  const Expr element = read(padded->operands[0]->tensor, on_axes(padded->operands[0]->indices));
  const Expr body = if_then_else(on_axes(padded->indices), element, padded->operands[1]);
  size_t uses = 0;
  for (const Index& line : lines) uses += line.vars().size();
  if (uses != padded->vars.size()) return false;  // Two lines share a variable.
  const Tensor stored = compute(candidate.chain.back()->name + ".padded", axes, body, {"pad"});
  candidate.value = replaced(candidate.value, padded, read(stored, lines));
  return true;
}

bool unfold(Candidate& candidate) {
  const std::optional<Product> product = match_product(candidate.value);
  if (!product) return false;
  const std::optional<ShiftedInput> input =
      is_integer(product->sum->dtype) ? match_shifted_input(product->input) : std::nullopt;
  const Expr element = input ? padded_with_zero_point(*input) : product->input;
  const std::vector<Expr> reads = find_all(element, ExprKind::Read);
  if (reads.size() != 1 || !is_view(element) || !element->sizes.empty() ||
      is_depthwise(reads[0], product->weights))
    return false;
  // The terms go last, in the order that they lie in.
  const Index offset = flatten(reads[0]->indices, reads[0]->tensor->shape);
  std::vector<Var> axes = element->vars;
  std::ranges::stable_sort(axes, {}, [&](const Var& axis) {
    return std::pair(contains(product->sum->axes, axis),
                     -std::abs(offset.stride(axis).value_or(INT32_MAX)));
  });
  Expr factor = read(compute(candidate.chain.back()->name + ".windows", axes, element, {"unfold"}),
                     as_indices(axes));
  if (input) factor = cast(product->sum->dtype, factor);
  if (input && input->is_shifted()) factor = factor - input->zero_point;
  candidate.value = replaced(candidate.value, product->sum,
                             reduce(Op::Add, product->sum->axes, factor * product->weights));
  return true;
}

// With `shift`, for a layer that make_signed has moved from uint8 to int8.
Expr formula_of(const Tensor& tensor, const std::vector<Expr>& inputs, int64_t shift) {
  const auto& attributes = tensor->tag.attributes;
  const std::vector<int64_t>& numbers = attributes.at(ops::quantized::kFormula);
  size_t next = 0;
  const auto rescaled = [&](const Expr& value) {
    const Expr multiplier = kept_number("multiplier", {numbers.at(next++)});
    return requantize(value, multiplier, kept_number("shift", {numbers.at(next++)}));
  };
  const auto centred = [&](const Expr& input) {
    return cast(DType::Int32, input) - int32(numbers.at(next++) - shift);
  };
  const auto kind = static_cast<ops::quantized::Formula>(numbers.at(next++));
  Expr value;
  if (kind == ops::quantized::Formula::Mean) {
    value = inputs[0] + int32(numbers.at(next++));
  } else if (kind == ops::quantized::Formula::Product) {
    const Expr left = centred(inputs[0]);
    value = left * centred(inputs.back());
  } else {
    const Expr bits = int32(numbers.at(next++));
    const Expr left = rescaled(apply(Op::ShiftLeft, centred(inputs[0]), bits));
    value = left + rescaled(apply(Op::ShiftLeft, centred(inputs.back()), bits));
  }
  value = rescaled(value);
  for (const Op op : {Op::Add, Op::Max, Op::Min})
    value = apply(op, value, int32(numbers.at(next++) - shift));
  return cast(tensor->dtype, value);
}

}  // namespace

Expr kept_number(const char* name, const std::vector<int64_t>& values, const Index& at) {
  return read(ops::quantized::table(name, DType::Int32, values), {at});
}

std::vector<Candidate> without_zero_point(std::vector<Candidate> candidates,
                                          const Evaluator& evaluate) {
  return rewritten(std::move(candidates),
                   [&](Candidate& each) { return fold_zero_point(each, evaluate); });
}

std::vector<Candidate> with_byte_weights(std::vector<Candidate> candidates) {
  return rewritten(std::move(candidates), narrow_weights);
}

std::vector<Candidate> with_stored_padding(std::vector<Candidate> candidates) {
  return rewritten(std::move(candidates), store_padding);
}

std::vector<Candidate> unfolded(std::vector<Candidate> candidates) {
  return rewritten(std::move(candidates), unfold);
}

Expr general_formula(const Tensor& tensor, const Evaluator& evaluate) {
  const auto formula = tensor->tag.attributes.find(ops::quantized::kFormula);
  if (formula == tensor->tag.attributes.end()) return {};
  std::vector<Expr> inputs = find_all(tensor->body, ExprKind::Read);
  const bool is_mean = formula->second.at(0) == static_cast<int64_t>(ops::quantized::Formula::Mean);
  const auto suits = [&](const Expr& input) {
    return is_mean ? input->dtype == DType::Int32 : byte_size(input->dtype) == 1;
  };
  if (inputs.size() != (is_mean ? 1 : 2) || !std::ranges::all_of(inputs, suits)) return {};

  // Passes may have changed the body since it was tagged, so the formula is tried on every pair of
  // bytes, or on as many sums from their whole range.
  const Var pair("pair", int64_t{1} << 16);
  const ValueRange sums = value_range(inputs[0]);
  const auto least = static_cast<int64_t>(sums.min);
  const auto most = static_cast<int64_t>(sums.max);
  const auto at_each = [&](Expr value) {
    const Expr last =
        is_mean ? index_value(floor_div(Index(pair) * (most - least), pair.extent() - 1) + least)
                : index_value(floor_div(pair, 256));
    value = replaced(value, inputs.back(), cast(inputs.back()->dtype, last));
    return cast(DType::Int32,
                replaced(value, inputs[0], cast(inputs[0]->dtype, index_value(pair))));
  };
  const Expr expected = at_each(tensor->body);
  if (expected->vars != VarSet{pair}) return {};
  for (const int64_t shift : {0, 128}) {
    for (const auto& order : {inputs, std::vector(inputs.rbegin(), inputs.rend())}) {
      Expr general = formula_of(tensor, order, shift);
      const Expr error = reduce(Op::Max, {pair}, apply(Op::Abs, at_each(general) - expected));
      const Array worst =
          evaluate({.outputs = {{"error", compute("error", std::vector<Var>(), error)}}})[0];
      // TFLite's results are exact, and those that came from floats keep their own tag.
      if (worst.get(0).as_int() <= (tensor->tag.op == "requantize" ? 1 : 0)) return general;
    }
  }
  return {};
}

}  // namespace plait::accelerator
