// Quantized operations other than layers, in int32. Sums, products and means repeat the steps of
// TFLite's reference kernels. The rest round the real function, which is within a step of them.
#include <algorithm>
#include <bit>
#include <cmath>

#include "plait/ops/quantized.h"
#include "vulkan/lower.h"

namespace plait::codegen::tosa {
namespace {

constexpr int64_t kByteValues = 256;

double scale_of(const Value& value) { return value.quantization->scale; }

/// The operand less its zero point, times `factor`, in int32.
Id widened(const Site& site, size_t position, double factor = 1) {
  return site.builder.rescale(site.tensor(position), zero_point_of(site.operand(position)),
                              Scaling::of(factor), DType::Int32, 0);
}

Id narrowed(const Site& site, Id wide, const Scaling& scaling) {
  return site.builder.rescale(wide, 0, scaling, DType::Int8, zero_point_of(site.result()));
}

}  // namespace

Id lower_quantized_sum(const Site& site, Opcode opcode) {
  Builder& b = site.builder;
  constexpr double kUnit = 1 << ops::quantized::kSumFractionBits;
  // TFLite Micro works out the multipliers of a difference of int8 in float, and others in double.
  const bool is_narrow = opcode == Opcode::Sub && site.result().dtype == DType::Int8;
  const auto ratio = [&](double a, double b) {
    return is_narrow ? static_cast<float>(a / b) : a / b;
  };
  const double common = 2 * std::max(scale_of(site.operand(0)), scale_of(site.operand(1)));
  const auto term = [&](size_t position) {
    const double share = ratio(scale_of(site.operand(position)), common);
    // Halving is exact, so it needs no step of its own.
    if (share == 0.5) return widened(site, position, kUnit / 2);
    return b.rescale(widened(site, position, kUnit), 0, Scaling::of(share), DType::Int32, 0);
  };
  const Id left = term(0);
  const Id sum = b.binary(opcode, left, term(1));
  return narrowed(site, sum, Scaling::of(ratio(common, kUnit * scale_of(site.result()))));
}

Id lower_quantized_product(const Site& site) {
  const Id left = widened(site, 0);
  const Id product = site.builder.binary(Opcode::Mul, left, widened(site, 1));
  const double scale = scale_of(site.operand(0)) * scale_of(site.operand(1));
  return narrowed(site, product, Scaling::of(scale / scale_of(site.result())));
}

Id lower_quantized_mean(const Site& site) {
  Id sums = widened(site, 0);
  for (const int64_t axis : site.operation.axes) {
    sums = site.builder.reduce(Opcode::ReduceSum, sums, axis);
  }
  // The division joins the multiplier, truncated, as far as the exponent has room.
  const int64_t count = element_count(site.operand().shape) / element_count(site.result().shape);
  Scaling scaling = Scaling::of(scale_of(site.operand()) / scale_of(site.result()));
  const int64_t whole_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(count))) - 1;
  const int64_t shift = std::min(whole_bits, 31 + scaling.exponents[0]);
  scaling.multipliers[0] = (scaling.multipliers[0] << shift) / count;
  scaling.exponents[0] -= shift;
  return narrowed(site, sums, scaling);
}

/// Each term is looked up by its distance below the row's greatest value, and counts in 2^-19, as
/// in TFLite's sum. Its share is (256 * term + sum / 2) / sum, in 256ths.
Id lower_quantized_softmax(const Site& site) {
  Builder& b = site.builder;
  constexpr double kUnit = 1 << 19;
  const int64_t axis = site.operation.axes[0];
  const Shape& shape = site.result().shape;
  std::vector<double> table;
  for (int64_t distance = 0; distance < kByteValues; ++distance) {
    const double x = -site.operation.parameter * scale_of(site.operand()) * distance;
    table.push_back(std::round(kUnit * std::exp(x)));
  }

  const Id x = widened(site, 0);
  const Id distances = b.binary(Opcode::Sub, b.reduce(Opcode::ReduceMax, x, axis), x);
  const int64_t count = element_count(shape);
  const Id column = b.emit(Opcode::Gather, {DType::Int32, {1, count, 1}},
                           {b.constant(array_of(DType::Int32, {1, kByteValues, 1}, table)),
                            b.reshape(distances, {1, count})});
  const Id terms = b.reshape(column, shape);
  const Id sums = b.reduce(Opcode::ReduceSum, terms, axis);
  const Id halves = b.binary(Opcode::IntDiv, sums, b.constant_like(sums, 2));
  const Id raised = b.binary(Opcode::Mul, terms, b.constant_like(terms, kByteValues));
  const Id shares = b.binary(Opcode::IntDiv, b.binary(Opcode::Add, raised, halves), sums);
  return narrowed(site, shares, Scaling::of(1 / (kByteValues * scale_of(site.result()))));
}

Id lower_quantized_function(const Site& site, double (*function)(double)) {
  Builder& b = site.builder;
  std::vector<double> table;
  for (int64_t held = INT8_MIN; held <= INT8_MAX; ++held) {
    const double y = function(scale_of(site.operand()) * (held - zero_point_of(site.operand())));
    table.push_back(std::round(y / scale_of(site.result())) + zero_point_of(site.result()));
  }
  return b.emit(Opcode::Table, type_of(site.result()),
                {site.tensor(), b.constant(array_of(DType::Int8, {kByteValues}, table))});
}

}  // namespace plait::codegen::tosa
