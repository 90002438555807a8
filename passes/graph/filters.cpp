#include "graph/filters.h"

#include <algorithm>
#include <cmath>

namespace plait {
namespace {

// The offsets of every point of `axes`, in row-major order.
std::vector<int64_t> offsets_along(const Index& position, const std::vector<Var>& axes,
                                   int64_t first) {
  std::vector<int64_t> offsets{first};
  for (const Var& axis : axes) {
    const int64_t stride = position.stride(axis).value_or(0);
    std::vector<int64_t> finer;
    finer.reserve(offsets.size() * axis.extent());
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < axis.extent(); ++i) finer.push_back(offset + (i * stride));
    }
    offsets = std::move(finer);
  }
  return offsets;
}

bool is_multiple(double value, double unit) { return std::trunc(value / unit) == value / unit; }

}  // namespace

std::optional<Filters> Filters::of(const Expr& weights, const std::vector<Var>& own,
                                   const std::vector<Var>& summed) {
  if (!weights->tensor || weights->tensor->kind != TensorKind::Constant ||
      is_half(weights->dtype)) {
    return std::nullopt;
  }
  const Index position = flatten(weights->indices, weights->tensor->shape);
  const auto is_given = [&](const Var& var) { return contains(own, var) || contains(summed, var); };
  if (!position.is_affine() || !std::ranges::all_of(position.vars(), is_given) ||
      position.range().min < 0 || position.range().max >= weights->tensor->size()) {
    return std::nullopt;
  }
  Filters filters;
  filters.data_ = weights->tensor->data;
  filters.starts_ = offsets_along(position, own, position.constant());
  filters.offsets_ = offsets_along(position, summed, 0);
  filters.values_.resize(filters.offsets_.size());
  return filters;
}

std::optional<Filters> Filters::of(const Expr& weights, const std::vector<Var>& summed) {
  return of(weights, own_axes(weights, summed), summed);
}

VarSet own_axes(const Expr& weights, const std::vector<Var>& summed) {
  VarSet own = weights->vars;
  std::erase_if(own, [&](const Var& var) { return contains(summed, var); });
  return own;
}

const std::vector<double>& Filters::values(size_t filter) {
  const auto gather = [&](const auto* all) {
    std::ranges::transform(offsets_, values_.begin(), [&](int64_t offset) {
      return static_cast<double>(all[starts_[filter] + offset]);
    });
  };
  const std::byte* data = data_.data.get();
  switch (data_.dtype) {
    case DType::Int8: gather(reinterpret_cast<const int8_t*>(data)); break;
    case DType::Int16: gather(reinterpret_cast<const int16_t*>(data)); break;
    case DType::Float32: gather(reinterpret_cast<const float*>(data)); break;
    default:
      std::ranges::transform(offsets_, values_.begin(), [&](int64_t offset) {
        return data_.get(starts_[filter] + offset).as_float();
      });
  }
  return values_;
}

bool is_whole(std::span<const double> filter, int bits) {
  double largest = 0;
  for (const double weight : filter) largest = std::max(largest, std::abs(weight));
  if (largest == 0 || !std::isfinite(largest)) return false;
  const double unit = std::min(std::ldexp(1.0, std::ilogb(largest) - bits), 1.0);
  return std::ranges::all_of(filter, [&](double weight) { return is_multiple(weight, unit); });
}

}  // namespace plait
