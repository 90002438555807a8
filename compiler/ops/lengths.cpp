// What operators do about lengths that they cannot compare until the graph runs.
#include <fmt/format.h>

#include <algorithm>

#include <array>
#include "plait/ir/text.h"
#include "support.h"

namespace plait::ops {
namespace {

Conditions equalities(const Dims& left, const Dims& right) {
  Conditions conditions;
  for (size_t axis = 0; axis < left.size(); ++axis) {
    if (left[axis] != right[axis])
      conditions.insert(conditions.end(), {left[axis] - right[axis], right[axis] - left[axis]});
  }
  return conditions;
}

Tensor identity(std::string_view op, const Tensor& x, const Dims& dims) {
  return view({std::string(op)}, x, dims, std::identity());
}

}  // namespace

bool look_alike(const Index& a, const Index& b) {
  if (a == b || !a.has_sizes() || a.sizes() != b.sizes()) return false;
  return std::ranges::all_of(std::array{1009, 4096, 7919, 30011, 16390, 53773}, [&](int64_t large) {
    const auto value_of = [&](const Var& size) {
      return large + (std::ranges::find(a.sizes(), size) - a.sizes().begin());
    };
    return evaluate(a, value_of) == evaluate(b, value_of);
  });
}

int64_t fixed(const Index& length) {
  if (length.is_constant()) return length.constant();
  throw NotFreeError(
      fmt::format("received the free length {}, expected a fixed one", to_string(length)),
      length.sizes());
}

const Shape& fixed_shape(const Tensor& x) {
  if (x->dims.is_fixed()) return x->shape;
  throw NotFreeError(fmt::format("received the shape {}, expected a fixed one", to_string(x->dims)),
                     x->dims.count().has_sizes() ? x->dims.count().sizes() : x->sizes);
}

Tensor requiring(std::string_view op, const Tensor& x, const Conditions& conditions) {
  Conditions open;
  for (const Index& condition : conditions) {
    if (always_holds(below(condition, 0))) {
      fail(ErrorKind::Value, "{}: its shapes need {}, which no sizes meet", op,
           describe_conditions(conditions));
    }
    if (!always_holds(condition)) open.push_back(condition);
  }
  if (open.empty()) return x;
  TensorNode node = *(x->body && x->tag.op == op ? x : identity(op, x, x->dims));
  node.requirements.insert(node.requirements.end(), open.begin(), open.end());
  return make_tensor(std::move(node));
}

bool may_equal(const Index& left, const Index& right) {
  if (left.is_constant() && right.is_constant()) return left == right;
  return !always_holds(below(left, right)) && !always_holds(below(right, left));
}

bool may_equal(const Dims& left, const Dims& right) {
  return std::ranges::equal(left, right,
                            [](const Index& a, const Index& b) { return may_equal(a, b); });
}

// What the caller gives is preferred to what is computed, and a sum to what it was clamped to.
const Index& simpler(const Index& left, const Index& right) {
  const auto cost = [](const Index& length) {
    uint64_t turn = 0;
    for (const Var& size : length.sizes()) turn = std::max(turn, size.size()->turn);
    return std::pair(turn, length.depth());
  };
  return cost(right) < cost(left) ? right : left;
}

Tensor conformed(std::string_view op, const Tensor& x, const Dims& dims) {
  if (x->dims == dims) return x;
  const Tensor result = is_empty(x) ? define({std::string(op)}, dims,
                                             [&](const Indices&) { return literal(x->dtype, 0); })
                                    : identity(op, x, dims);
  return requiring(op, result, equalities(x->dims, dims));
}

Tensor with_dims(std::string_view op, std::string_view what, const Tensor& x, const Dims& dims) {
  if (!may_equal(x->dims, dims)) check_has_shape(op, what, x, dims);
  return conformed(op, x, dims);
}

Tensor broadcasting_to(std::string_view op, std::string_view what, const Tensor& x,
                       const Dims& dims) {
  Dims wanted = entries(dims, dims.size() - std::min(rank_of(x), dims.size()));
  for (size_t axis = 0; axis < wanted.size() && wanted.size() == rank_of(x); ++axis) {
    if (x->dims[axis] == 1) wanted[axis] = 1;
  }
  if (!may_equal(x->dims, wanted)) {
    fail(ErrorKind::Value, "{}: received {} of shape {}, expected a shape that broadcasts to {}",
         op, what, to_string(x->dims), to_string(dims));
  }
  return conformed(op, x, wanted);
}

}  // namespace plait::ops
