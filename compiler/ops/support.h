// What the operators share: checks that name the operator, and the common forms of tensor.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include <algorithm>
#include "plait/ir/error.h"
#include "plait/ir/graph.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/reduction.h"
#include "plait/ops/sized.h"

namespace plait::ops {

using Indices = std::vector<Index>;

inline size_t rank_of(const Tensor& x) { return x->shape.size(); }

/// The shape of an operand that cannot have free dimensions, and such an extent. They throw
/// NotFreeError for one that has.
const Shape& fixed_shape(const Tensor& x);
int64_t fixed(const Index& length);
inline int64_t fixed_size(const Tensor& x) { return element_count(fixed_shape(x)); }
/// Whether it has no elements at any sizes.
inline bool is_empty(const Dims& dims) { return std::ranges::count(dims, Index(0)) > 0; }
inline bool is_empty(const Tensor& x) { return is_empty(x->dims); }

/// Whether some sizes could make them equal, and which of the two to go on with.
bool may_equal(const Index& left, const Index& right);
bool may_equal(const Dims& left, const Dims& right);
const Index& simpler(const Index& left, const Index& right);
/// `x` with those `dims`, which it may equal, and which a run then requires it to.
Tensor conformed(std::string_view op, const Tensor& x, const Dims& dims);
/// The same, or else an Error that names the operand.
Tensor with_dims(std::string_view op, std::string_view what, const Tensor& x, const Dims& dims);
/// `x`, which broadcasts to `dims`, conformed to them along its axes that are not 1.
Tensor broadcasting_to(std::string_view op, std::string_view what, const Tensor& x,
                       const Dims& dims);

void check_domain(std::string_view op, DType dtype, Domain domain);
void check_same_dtype(std::string_view op, DType first, DType second);
void check_at_least(std::string_view op, std::string_view what, int64_t value, int64_t least);
/// That `what` has one entry for each axis of `x`.
void check_one_per_axis(std::string_view op, std::string_view what, size_t count, const Tensor& x);

/// That the operand `what` has this rank, at least this rank, or just this shape.
void check_rank(std::string_view op, std::string_view what, const Tensor& x, size_t rank);
void check_least_rank(std::string_view op, std::string_view what, const Tensor& x, size_t rank);
void check_has_shape(std::string_view op, std::string_view what, const Tensor& x,
                     const Dims& shape);
/// The size of each of `count` equal `parts` of `extent` of `what`.
int64_t part_size(std::string_view op, int64_t extent, std::string_view what, int64_t count,
                  std::string_view parts);
/// That a tensor of this shape can exist.
void check_shape(std::string_view op, const Dims& dims);
Index add_extents(std::string_view op, const Index& left, const Index& right);
/// Whether two lengths agree at some large sizes, as two spellings of one formula do.
bool look_alike(const Index& a, const Index& b);

/// These count negative values from the end, and refuse what is out of range or repeated.
size_t normalize_axis(std::string_view op, int64_t axis, size_t rank);
std::vector<size_t> normalize_axes(std::string_view op, const std::vector<int64_t>& axes,
                                   size_t rank);
int64_t normalize_position(std::string_view op, int64_t position, const Tensor& x, size_t axis);
/// For each axis, whether it is among `axes`.
std::vector<bool> axis_mask(std::string_view op, const Axes& axes, size_t rank);
/// The axes that a mask holds, as a tag's attribute.
std::vector<int64_t> axes_in(const std::vector<bool>& mask);

Dims broadcast_shapes(std::string_view op, const Dims& left, const Dims& right);
/// The subscripts into `shape` for the element `at` of a tensor that it is broadcast to.
Indices broadcast_indices(const Dims& shape, std::span<const Index> at);
/// That element of `x`. A constant with one element gives a literal.
Expr broadcast_read(const Tensor& x, std::span<const Index> at);
/// x[at...] where that is inside `x`, and `outside` elsewhere. It has the type of `outside`.
Expr read_or(const Tensor& x, const Indices& at, const Expr& outside);

/// Float32 for a half, and otherwise the type itself.
DType arithmetic_type(DType dtype);
Expr widen(const Expr& value);
/// Unlike `cast`, these give `x` itself if it has the type, or is null.
Tensor as_type(const Tensor& x, DType dtype);
Tensor widen(const Tensor& x);

/// A constant with no axes.
Tensor scalar(Scalar value);
/// The same of a number that may have sizes.
Tensor scalar(const Index& value, DType dtype);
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
Tensor define(const Tag& tag, const Dims& shape, const std::function<Expr(const Indices&)>& body);
/// The same, for a body of `dtype` that need not make sense where the shape is empty.
Tensor define(const Tag& tag, const Dims& shape, DType dtype,
              const std::function<Expr(const Indices&)>& body);
/// `function` of the operands' elements, by NumPy's broadcasting.
Tensor broadcast(const Tag& tag, const std::vector<Tensor>& operands,
                 const std::function<Expr(const std::vector<Expr>&)>& function);
/// The tensor (i...) -> x[source(i...)].
Tensor view(const Tag& tag, const Tensor& x, const Dims& shape,
            const std::function<Indices(const Indices&)>& source);
/// The reduction of `element` over the masked axes of `shape`, in its arithmetic type.
Tensor reduction(const Tag& tag, Op reducer, const Dims& shape, const std::vector<bool>& mask,
                 bool keepdims, const std::function<Expr(const Indices&)>& element);
/// The norm of each set of elements that `total` adds up.
Tensor lp_norm(const Tensor& x, int64_t p, const std::function<Tensor(const Tensor&)>& total);
/// How many elements each reduction over the masked axes takes in.
Index reduced_count(const Dims& shape, const std::vector<bool>& mask);

}  // namespace plait::ops
