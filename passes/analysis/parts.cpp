#include "analysis/parts.h"

#include "analysis/access.h"
#include "analysis/decompose.h"
#include "plait/ir/rewrite.h"

namespace plait {
namespace {

// Whether the piece and its source have the same free axes, each as a subscript by itself.
bool keeps_free_axes(const Tensor& whole, const Expr& source) {
  std::vector<Var> free;
  for (size_t axis = 0; axis < source->indices.size(); ++axis) {
    const Index& length = source->tensor->dims[axis];
    const Var var = source->indices[axis].as_var();
    if (length.is_constant()) continue;
    if (!var || var.length() != length) return false;
    free.push_back(var);
  }
  return std::ranges::all_of(
      whole->axes, [&](const Var& axis) { return !axis.is_free() || contains(free, axis); });
}

std::optional<Part> invert(const Tensor& whole, const Piece& piece) {
  const Expr& source = piece.exprs[0];
  if (source->kind != ExprKind::Read || !keeps_free_axes(whole, source)) return std::nullopt;
  const Shape& shape = source->tensor->shape;
  const Index position = flatten(source->indices, shape);
  // As many points as elements, no two alike, reach every element.
  if (!is_injective(position) || position.vars().size() != piece.vars.size() ||
      element_count(extents_of(piece.vars)) != source->tensor->size()) {
    return std::nullopt;
  }
  Part part{source->tensor, make_axes(shape)};
  const Index element = flatten(as_indices(part.axes), shape);
  Substitution inverse;
  for (const auto& [coefficient, atom] : position.terms()) {
    const int64_t extent = atom->var.extent();
    const Index digit = floor_mod(floor_div(element, std::abs(coefficient)), extent);
    inverse.emplace_back(atom->var, coefficient > 0 ? digit : below(digit, extent));
  }
  for (const Index& index : piece.point) part.position.push_back(substitute(index, inverse));
  return part;
}

}  // namespace

std::vector<Part> find_parts(const Tensor& whole) {
  std::vector<Part> parts;
  if (whole->kind != TensorKind::Compute || whole->size() == 0) return parts;
  if (whole->body->kind != ExprKind::Read && whole->body->kind != ExprKind::If) return parts;
  for (const Piece& piece : decompose(whole->axes, {whole->body}, piece_limit(whole->body))) {
    if (std::optional<Part> part = invert(whole, piece)) parts.push_back(std::move(*part));
  }
  return parts;
}

std::optional<Part> find_blocked_part(const Tensor& whole) {
  if (whole->kind != TensorKind::Compute || whole->body->kind != ExprKind::If) return std::nullopt;
  const Expr& source = whole->body->operands[0];
  if (!source->tensor || whole->body->operands[1]->kind != ExprKind::Literal ||
      !whole->sizes.empty() || !source->tensor->dims.is_fixed())
    return std::nullopt;
  Part part{source->tensor, make_axes(source->tensor->shape)};
  Substitution inverse;
  Conditions inside;
  for (size_t axis = 0; axis < part.axes.size(); ++axis) {
    const Index& subscript = source->indices[axis];
    const int64_t count = element_count(extents_of(subscript.vars()));
    const bool is_digits = is_injective(subscript) && subscript.constant() == 0 &&
                           subscript.range().max == count - 1 && count >= part.axes[axis].extent();
    if (!is_digits) return std::nullopt;
    for (const auto& [coefficient, atom] : subscript.terms()) {
      inverse.emplace_back(atom->var,
                           floor_mod(floor_div(part.axes[axis], coefficient), atom->var.extent()));
    }
    inside.push_back(below(subscript, part.axes[axis].extent()));
  }
  const bool uses_each_once = inverse.size() == source->vars.size() &&
                              element_count(extents_of(source->vars)) == whole->size();
  if (!uses_each_once || if_then_else(inside, source, whole->body->operands[1]) != whole->body) {
    return std::nullopt;
  }
  for (const Var& axis : whole->axes) part.position.push_back(substitute(axis, inverse));
  return part;
}

size_t piece_limit(const Expr& expr) { return 32 + (4 * find_all(expr, ExprKind::If).size()); }

}  // namespace plait
