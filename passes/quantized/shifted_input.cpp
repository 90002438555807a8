#include "quantized/shifted_input.h"

#include "analysis/access.h"

namespace plait {

std::optional<ShiftedInput> match_shifted_input(const Expr& factor) {
  const auto [conditions, shifted] = term_of(Op::Add, factor);
  const bool is_shifted = is_apply(shifted, Op::Sub);
  const Expr wide = is_shifted ? shifted->operands[0] : shifted;
  const Expr zero_point = is_shifted ? shifted->operands[1] : literal(wide->dtype, 0);
  if (wide->kind != ExprKind::Cast) return std::nullopt;
  const Expr& element = wide->operands[0];
  const bool fits = zero_point->kind == ExprKind::Literal
                        ? cast(wide->dtype, cast(element->dtype, zero_point)) == zero_point
                        : zero_point->kind == ExprKind::Cast &&
                              zero_point->operands[0]->dtype == element->dtype &&
                              zero_point->vars.empty();
  if (!is_integer(element->dtype) || !fits) return std::nullopt;
  return ShiftedInput{conditions, element, zero_point};
}

}  // namespace plait
