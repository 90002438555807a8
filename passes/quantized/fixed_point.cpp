//   a layer's sums:  rescale(sum + bias[c]), with a multiplier and a shift for each channel
//   anything else:   (a * m + b * n + offset) >> bits, with as few bits as are accurate
#include "quantized/fixed_point.h"

#include <algorithm>
#include <cmath>

#include "analysis/access.h"
#include "plait/ir/rewrite.h"
#include "plait/ops/rescale.h"
#include "quantized/shifted_input.h"
#include "quantized/value_range.h"

namespace plait {
namespace {

namespace quantized = ops::quantized;

// In steps of the result, before it is rounded. Under half a step, it moves by at most one.
constexpr double kMostError = 1.0 / 8;
// An error this large moves one result in a thousand, as float32's own does with 16-bit results.
constexpr double kWantedError = 0x1p-10;
// Factors that are exact in so few bits make many ties, such as a quarter of a 2x2 pool's results.
constexpr int kFewBits = 8;

// The values of a constant expression, in row-major order over its `axes`.
struct Table {
  VarSet axes;
  std::vector<double> values;

  double magnitude() const {
    double greatest = 0;
    for (const double value : values) greatest = std::max(greatest, std::abs(value));
    return greatest;
  }

  // Each must fit `type`, which is int32 or int64.
  Expr rounded(const std::string& name, DType type, int bits = 0) const {
    const auto whole = [&](double value) { return std::nearbyint(std::ldexp(value, bits)); };
    if (values.size() == 1) return literal(type, whole(values[0]));
    const DType stored = whole(magnitude()) <= INT32_MAX ? DType::Int32 : DType::Int64;
    const Array array = Array::allocate(stored, extents_of(axes));
    for (int64_t i = 0; i < array.size(); ++i)
      array.set(i, Scalar::from_float(stored, whole(values[i])));
    return cast(type, read(constant(name, array), as_indices(axes)));
  }

  bool is_exact_in(int bits) const {
    return std::ranges::all_of(values, [&](double value) {
      return std::trunc(std::ldexp(value, bits)) == std::ldexp(value, bits);
    });
  }
};

// A constant under a condition may be in bounds only there.
Expr in_bounds(const Expr& value) {
  return rewrite(value, [](const Expr& node) {
    if (node->kind != ExprKind::Read) return node;
    std::vector<Index> at = node->indices;
    for (size_t i = 0; i < at.size(); ++i) at[i] = min(max(at[i], 0), node->tensor->shape[i] - 1);
    return read(node->tensor, at);
  });
}

class Converter {
 public:
  Converter(const Linear& form, DType type, const Evaluator& evaluate)
      : form_(form),
        result_{type,
                static_cast<int32_t>(std::clamp(form.offset, -0x1p30, 0x1p30)),
                {std::llround(form.low), std::llround(form.high)}},
        evaluate_(evaluate) {}

  std::optional<FixedPoint> convert(const std::vector<Var>& axes) {
    if (result_.zero_point != form_.offset) return std::nullopt;
    for (const auto& [term, factor] : form_.terms) {
      const std::optional<Table> table = tabulate(factor, factor->vars);
      if (!table) return std::nullopt;
      factors_.push_back(*table);
      magnitudes_.push_back(value_range(term).magnitude());
    }
    if (std::optional<FixedPoint> layer = as_layer(axes)) return layer;
    const std::optional<Table> bias = tabulate(form_.bias, form_.bias->vars);
    const Expr value = bias ? as_weighted_sum(*bias) : Expr();
    return value && bias ? std::optional(FixedPoint{value, general_tag(*bias)}) : std::nullopt;
  }

 private:
  std::optional<Table> tabulate(const Expr& value, const VarSet& axes) const {
    if (!value->sizes.empty() || std::ranges::any_of(axes, &Var::is_free)) return std::nullopt;
    const Array array =
        evaluate_({.outputs = {{"table", compute("table", axes, in_bounds(value))}}})[0];
    Table table{axes};
    for (int64_t i = 0; i < array.size(); ++i) {
      table.values.push_back(array.get(i).as_float());
      if (!std::isfinite(table.values.back())) return std::nullopt;
    }
    return table;
  }

  std::optional<FixedPoint> as_layer(const std::vector<Var>& axes) const {
    const Expr& sum = form_.terms[0].integer;
    VarSet channels = factors_[0].axes;
    insert_all(channels, form_.bias->vars);
    if (form_.terms.size() > 1 || sum->dtype != DType::Int32 || channels.size() > 1 ||
        !sum->tensor || !sum->tensor->body || !sum->tensor->body->has_reduce ||
        !is_contraction(find_reduction(sum->tensor->body)))
      return std::nullopt;
    std::optional<Table> bias = tabulate(form_.bias, channels);
    if (!bias) return std::nullopt;
    std::vector<quantized::Scaling> scalings;
    const std::vector<double>& factors = factors_[0].values;
    for (size_t c = 0; c < bias->values.size(); ++c) {
      const auto scaling = scale_channel(factors[c % factors.size()], bias->values[c]);
      if (!scaling) return std::nullopt;
      scalings.push_back(*scaling);
    }
    share_if_equal(scalings);
    const Index channel = channels.empty() ? Index(0) : Index(channels[0]);
    const size_t axis = channels.empty() ? 0 : std::ranges::find(axes, channels[0]) - axes.begin();
    const Expr biased = sum + bias->rounded("bias", DType::Int32);
    return FixedPoint{saturate(rescale(biased, scalings, channel, result_), result_),
                      requantization_tag(scalings, axis, result_)};
  }

  // A sum, a product or a mean in the terms of TFLite's, which accelerators offer.
  std::optional<Tag> general_tag(const Table& bias) const {
    using quantized::Formula;
    constexpr int kSumBits = 20;
    const auto is_plain = [](const Table& table) {
      return table.values.size() == 1 && table.values[0] > 0 && table.values[0] < 256;
    };
    if (bias.values.size() > 1 || factors_.size() > 2 || !std::ranges::all_of(factors_, is_plain))
      return std::nullopt;
    const auto tag = [&](Formula kind, const std::vector<int64_t>& numbers, double factor) {
      return with_formula({"requantize"}, kind, numbers, quantized::Multiplier::nearest("", factor),
                          result_);
    };
    const Expr& first = form_.terms[0].integer;
    const double factor = factors_[0].values[0];
    std::vector<Expr> inputs{first, form_.terms.back().integer};
    if (factors_.size() == 1 && !is_apply(first, Op::Mul)) {
      const double addend = std::nearbyint(bias.values[0] / factor);
      if (!first->tensor || std::abs(addend) > 0x1p24) return std::nullopt;
      return tag(Formula::Mean, {std::llround(addend)}, factor);
    }
    if (factors_.size() == 1) inputs = first->operands;
    std::vector<int64_t> zero_points;
    for (const Expr& input : inputs) {
      const std::optional<ShiftedInput> shifted = match_shifted_input(input);
      if (!shifted || shifted->zero_point->kind != ExprKind::Literal) return std::nullopt;
      zero_points.push_back(shifted->zero_point->value.as_int());
    }
    if (factors_.size() == 1) return tag(Formula::Product, zero_points, factor);
    const double twice_most = 2 * std::max(factor, factors_[1].values[0]);
    std::vector<int64_t> numbers{kSumBits};
    for (size_t i = 0; i < factors_.size(); ++i) {
      const auto by = quantized::Multiplier::nearest("", factors_[i].values[0] / twice_most);
      numbers.insert(numbers.end(), {zero_points[i], by.fraction, by.exponent});
    }
    return tag(Formula::Sum, numbers, std::ldexp(twice_most, -kSumBits));
  }

  // Turns `bias` from steps of the result into units of the sum.
  std::optional<quantized::Scaling> scale_channel(double factor, double& bias) const {
    const double reach = std::abs(factor) * magnitudes_[0];
    const double kept = std::clamp(bias, form_.low - form_.offset - reach - 1,
                                   form_.high - form_.offset + reach + 1);
    // A dead channel has so small a factor that its bias would not fit, but any small one will do.
    const double used = std::max({factor, std::abs(kept) * 0x1p-30, 0x1p-31});
    bias = std::nearbyint(kept / used);
    const double error = ((used - factor) * magnitudes_[0]) + std::abs(kept - (bias * used));
    if (error > kMostError || used >= 0x1p30) return std::nullopt;
    const quantized::Scaling scaling{
        quantized::Multiplier::nearest("", used),
        {std::llround(bias - magnitudes_[0]), std::llround(bias + magnitudes_[0])}};
    return scaling.multiplier.has_room_for(scaling.range) ? std::optional(scaling) : std::nullopt;
  }

  static void share_if_equal(std::vector<quantized::Scaling>& scalings) {
    quantized::Scaling all = scalings[0];
    for (const auto& [multiplier, range] : scalings) {
      if (multiplier != all.multiplier) return;
      all.range = {std::min(all.range.min, range.min), std::max(all.range.max, range.max)};
    }
    scalings = {all};
  }

  Expr as_weighted_sum(const Table& bias) const {
    double greatest = bias.magnitude() + std::abs(form_.offset) + 2;
    double units = 1;  // Each constant is rounded by half a unit.
    for (size_t i = 0; i < factors_.size(); ++i) {
      greatest += std::max(magnitudes_[i], 1.0) * factors_[i].magnitude();
      units += magnitudes_[i];
    }
    const auto room_in = [&](DType type) {
      return (8 * byte_size(type)) - 3 - std::ilogb(greatest);
    };
    const auto bits_for = [&](double error) { return std::ilogb(units / error); };
    const auto is_exact_in = [&](int bits) {
      return bias.is_exact_in(bits) && std::ranges::all_of(factors_, [&](const Table& table) {
               return table.is_exact_in(bits);
             });
    };
    int bits = 0;
    while (bits <= kFewBits && !is_exact_in(bits)) ++bits;
    const bool is_exact = bits <= kFewBits;
    if (!is_exact) bits = bits_for(kWantedError);
    const bool are_words = std::ranges::max(magnitudes_) <= INT32_MAX;
    if (are_words && bits <= room_in(DType::Int32))
      return weighted_sum(bias, DType::Int32, is_exact ? bits : room_in(DType::Int32), is_exact);
    const int room = room_in(DType::Int64);
    if (room < (is_exact ? bits : bits_for(kMostError))) return {};
    return weighted_sum(bias, DType::Int64, std::min(bits, room), is_exact);
  }

  Expr weighted_sum(Table bias, DType type, int bits, bool ties_to_even) const {
    if (const Expr same = bits == 0 ? unchanged_element(bias) : Expr()) return same;
    const bool tests_parity = ties_to_even && bits > 0;
    // Ties go to the even number before the zero point is added.
    for (double& value : bias.values)
      value += tests_parity ? 0 : form_.offset + (bits > 0 ? 0.5 : 0);
    Expr sum = bias.rounded("offset", type, bits);
    for (size_t i = 0; i < factors_.size(); ++i)
      sum = (cast(type, form_.terms[i].integer) * factors_[i].rounded("factor", type, bits)) + sum;
    const auto shifted = [&](const Expr& value) {
      return apply(Op::ShiftRight, value, literal(type, bits));
    };
    if (!tests_parity) return saturate(shifted(sum), result_);
    const Expr nudge =
        apply(Op::And, shifted(sum), literal(type, 1)) + literal(type, std::exp2(bits - 1) - 1);
    return saturate(shifted(sum + nudge) + literal(type, form_.offset), result_);
  }

  // What a view or a maximum leaves, between equal scales and zero points. Otherwise null.
  Expr unchanged_element(const Table& bias) const {
    const std::optional<ShiftedInput> input = match_shifted_input(form_.terms[0].integer);
    const ValueRange whole = ValueRange::of(result_.dtype);
    const bool is_same = input && factors_.size() == 1 && factors_[0].values == std::vector{1.0} &&
                         bias.magnitude() == 0 && input->conditions.empty() &&
                         input->element->dtype == result_.dtype &&
                         input->zero_point == literal(input->zero_point->dtype, form_.offset) &&
                         form_.low == whole.min && form_.high == whole.max;
    return is_same ? input->element : Expr();
  }

  const Linear& form_;
  quantized::Result result_;
  const Evaluator& evaluate_;
  // One of each for each term.
  std::vector<Table> factors_;
  std::vector<double> magnitudes_;
};

}  // namespace

std::optional<FixedPoint> to_fixed_point(const Linear& form, DType type,
                                         const std::vector<Var>& axes, const Evaluator& evaluate) {
  return Converter(form, type, evaluate).convert(axes);
}

}  // namespace plait
