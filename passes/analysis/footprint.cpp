#include "plait/passes/footprint.h"

#include <algorithm>

#include "plait/ir/error.h"

namespace plait {
namespace {

Span hull(const Span& a, const Span& b, int64_t whole) {
  const Index distance = b.min - a.min;
  if (!distance.is_constant()) return {0, whole};
  const int64_t first = std::min<int64_t>(0, distance.constant());
  return {a.min + first, std::max(a.extent, distance.constant() + b.extent) - first};
}

}  // namespace

Box footprint(const std::vector<Expr>& elements, std::span<const Var> fixed) {
  ensure(!elements.empty(), "a footprint is of at least one read");
  const Shape& shape = elements[0]->tensor->shape;
  Box box;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::optional<Span> covered;
    for (const Expr& element : elements) {
      const Index& index = element->indices[axis];
      VarSet varying = index.vars();
      std::erase_if(varying, [&](const Var& var) { return contains(fixed, var); });
      // A loaded index may be valid only under the conditions around its read.
      const Span span = index.is_checked() ? Span{0, shape[axis]} : span_of(index, varying);
      covered = covered ? hull(*covered, span, shape[axis]) : span;
    }
    box.push_back(covered && covered->extent < shape[axis] ? *covered : Span{0, shape[axis]});
  }
  return box;
}

}  // namespace plait
