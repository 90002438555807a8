// Small questions about a primitive's symbolic expressions.
#pragma once

#include <functional>

#include "plait/passes/accelerator.h"

namespace plait::accelerator {

inline constexpr int64_t kTableEntries = 256;

/// A subscript of an operand, as an int64 expression.
Expr value_of(const Index& subscript);

/// As a description would write it.
std::string spell(const Expr& expr);

/// In how many extents of axes and fields of windows `size` is. Each gives an equation for it.
int count_uses(const Primitive& primitive, const Var& size);

bool is_softmax(const Primitive& primitive);
bool has_window(const Primitive& primitive);
bool has_convolution(const Accelerator& accelerator);

/// The number nearest to 0 that can be added to constant int32 `weights`, so that the byte `type`
/// holds them all.
std::optional<int64_t> zero_point_for(const Expr& weights, DType type);

bool uses_axis(const Operand& operand, size_t axis);

/// The type that a scalar is passed as.
inline DType promoted(DType type) { return byte_size(type) < 4 ? DType::Int32 : type; }

/// The values behind a static element of a constant, or null.
const Array* table_of(const Expr& expr);
bool all_values(const Array& table, const std::function<bool(Scalar)>& holds);

/// `expr`, taking the product of a literal zero and a factor that is certainly finite as zero.
Expr without_zero_products(const Expr& expr);

/// Whether both are literals of one value. The two zeros of a float are.
bool is_same_number(const Expr& left, const Expr& right);

}  // namespace plait::accelerator
