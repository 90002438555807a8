#include "offload/layout.h"

#include <algorithm>

#include "plait/ir/rewrite.h"

namespace plait::accelerator {

Shape stored_shape(const Operand& operand, const Shape& logical) {
  Shape shape;
  for (const auto& [axis, divisor, modulus, multiple] : operand.layout) {
    shape.push_back(modulus > 0 ? modulus : round_up(ceil_div(logical[axis], divisor), multiple));
  }
  return shape;
}

Index stored_offset(const Operand& operand, const std::vector<Index>& element,
                    const Shape& logical) {
  std::vector<Index> digits;
  for (const auto& [axis, divisor, modulus, multiple] : operand.layout) {
    const Index high = floor_div(element[axis], divisor);
    digits.push_back(modulus > 0 ? floor_mod(high, modulus) : high);
  }
  return flatten(digits, stored_shape(operand, logical));
}

View stored(const Operand& operand, const View& logical) {
  const std::vector<Var> axes = make_axes(stored_shape(operand, extents_of(logical.axes)), "p");
  std::vector<Index> element(logical.axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Digit& digit = operand.layout[i];
    element[digit.axis] = element[digit.axis] + Index(axes[i]) * digit.divisor;
  }
  Conditions inside;
  for (size_t i = 0; i < element.size(); ++i) {
    inside.push_back(below(element[i], logical.axes[i].extent()));
  }
  return {axes, if_then_else(inside, substitute(logical.element, pair_up(logical.axes, element)),
                             literal(logical.element->dtype, 0))};
}

Pointer dense_pointer(const Address& start, const Shape& shape) {
  const int64_t size = element_count(shape);
  return {start, size, shape.empty() ? 1 : size / shape[0]};
}

std::optional<Pointer> in_place(const Operand& operand, const View& view) {
  const Expr& element = view.element;
  if (element->kind != ExprKind::Load || element->indices[0].is_checked()) return std::nullopt;
  const Index& offset = element->indices[0];
  const Shape shape = extents_of(view.axes);
  Pointer pointer =
      dense_pointer({element->buffer, offset - flatten(as_indices(view.axes), shape)}, shape);
  Index& start = pointer.start.offset;
  if (operand.row_stride) {
    const int64_t gap = std::max<int64_t>(start.stride(view.axes[0]).value_or(0), 0);
    start = start - Index(view.axes[0]) * gap;
    pointer.row_stride += gap;
    pointer.extent += gap * (shape[0] - 1);
  }
  const auto is_aligned = [&](int64_t count) {
    return count * byte_size(element->dtype) % operand.alignment == 0;
  };
  const auto is_used = [&](const Var& axis) { return start.depends_on(axis); };
  const bool fits = std::ranges::none_of(view.axes, is_used) && is_aligned(start.constant()) &&
                    std::ranges::all_of(start.terms(), is_aligned, &Term::coefficient);
  return fits ? std::optional(pointer) : std::nullopt;
}

}  // namespace plait::accelerator
