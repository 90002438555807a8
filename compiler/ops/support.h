// What the operators share: checks that name the operator, and the common forms of tensor.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "plait/ir/error.h"
#include "plait/ir/graph.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/reduction.h"

namespace plait::ops {

using Indices = std::vector<Index>;

inline size_t rank_of(const Tensor& x) { return x->shape.size(); }

void check_domain(std::string_view op, DType dtype, Domain domain);
void check_same_dtype(std::string_view op, DType first, DType second);
void check_at_least(std::string_view op, std::string_view what, int64_t value, int64_t least);
/// That `what` has one entry for each axis of `x`.
void check_one_per_axis(std::string_view op, std::string_view what, size_t count, const Tensor& x);
void check_broadcasts(std::string_view op, std::string_view what, const Shape& from,
                      const Shape& to);
/// That the operand `what` has this rank, at least this rank, or this shape.
void check_rank(std::string_view op, std::string_view what, const Tensor& x, size_t rank);
void check_least_rank(std::string_view op, std::string_view what, const Tensor& x, size_t rank);
void check_has_shape(std::string_view op, std::string_view what, const Tensor& x,
                     const Shape& shape);
/// The size of each of `count` equal `parts` of `extent` of `what`.
int64_t part_size(std::string_view op, int64_t extent, std::string_view what, int64_t count,
                  std::string_view parts);
/// That a tensor of this shape can exist.
void check_shape(std::string_view op, const Shape& shape);
int64_t add_extents(std::string_view op, int64_t left, int64_t right);

/// These count negative values from the end, and refuse what is out of range or repeated.
size_t normalize_axis(std::string_view op, int64_t axis, size_t rank);
std::vector<size_t> normalize_axes(std::string_view op, const std::vector<int64_t>& axes,
                                   size_t rank);
int64_t normalize_position(std::string_view op, int64_t position, const Tensor& x, size_t axis);
/// For each axis, whether it is among `axes`.
std::vector<bool> axis_mask(std::string_view op, const Axes& axes, size_t rank);
/// The axes that a mask holds, as a tag's attribute.
std::vector<int64_t> axes_in(const std::vector<bool>& mask);

Shape broadcast_shapes(std::string_view op, const Shape& left, const Shape& right);
/// The subscripts into `shape` for the element `at` of a tensor that it is broadcast to.
Indices broadcast_indices(const Shape& shape, std::span<const Index> at);
/// That element of `x`. A constant with one element gives a literal.
Expr broadcast_read(const Tensor& x, std::span<const Index> at);
/// x[at...] where that is inside `x`, and `outside` elsewhere. It has the type of `outside`.
Expr read_or(const Tensor& x, const Indices& at, const Expr& outside);

/// Float32 for Float16, and otherwise the type itself.
DType arithmetic_type(DType dtype);
Expr widen(const Expr& value);
/// Unlike `cast`, these give `x` itself if it has the type, or is null.
Tensor as_type(const Tensor& x, DType dtype);
Tensor widen(const Tensor& x);

/// A constant with no axes.
Tensor scalar(Scalar value);
/// A constant of `element(position)`, in row-major order.
Tensor table(const std::string& name, DType dtype, const Shape& shape,
             const std::function<double(int64_t)>& element);

// Arithmetic on whole tensors, for operators that are made of others.
inline Tensor operator+(const Tensor& a, const Tensor& b) { return add(a, b); }
inline Tensor operator-(const Tensor& a, const Tensor& b) { return subtract(a, b); }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return multiply(a, b); }
inline Tensor operator/(const Tensor& a, const Tensor& b) { return divide(a, b); }
/// `x + bias`, where `bias` may be null.
inline Tensor plus(const Tensor& x, const Tensor& bias) { return bias ? x + bias : x; }

/// The entries of some shapes or subscripts, end to end.
template <class T, class... Rest>
std::vector<T> joined(std::vector<T> first, const Rest&... rest) {
  (first.insert(first.end(), rest.begin(), rest.end()), ...);
  return first;
}
/// The entries from `begin` on, but for the last `skipped`.
template <class T>
std::vector<T> entries(const std::vector<T>& all, size_t begin, size_t skipped = 0) {
  return {all.begin() + static_cast<ptrdiff_t>(begin), all.end() - static_cast<ptrdiff_t>(skipped)};
}
/// The axes from `begin` up to `end`.
std::vector<int64_t> axis_range(size_t begin, size_t end);

/// A tensor named after its operator.
Tensor define(const Tag& tag, const Shape& shape, const std::function<Expr(const Indices&)>& body);
/// The same, for a body of `dtype` that need not make sense where the shape is empty.
Tensor define(const Tag& tag, const Shape& shape, DType dtype,
              const std::function<Expr(const Indices&)>& body);
/// `function` of the operands' elements, by NumPy's broadcasting.
Tensor broadcast(const Tag& tag, const std::vector<Tensor>& operands,
                 const std::function<Expr(const std::vector<Expr>&)>& function);
/// The tensor (i...) -> x[source(i...)].
Tensor view(const Tag& tag, const Tensor& x, const Shape& shape,
            const std::function<Indices(const Indices&)>& source);
/// The reduction of `element` over the masked axes of `shape`, in its arithmetic type.
Tensor reduction(const Tag& tag, Op reducer, const Shape& shape, const std::vector<bool>& mask,
                 bool keepdims, const std::function<Expr(const Indices&)>& element);
/// The norm of each set of elements that `total` adds up.
Tensor lp_norm(const Tensor& x, int64_t p, const std::function<Tensor(const Tensor&)>& total);
/// How many elements each reduction over the masked axes takes in.
double reduced_count(const Shape& shape, const std::vector<bool>& mask);

}  // namespace plait::ops
