#include "layout/packed_operand.h"

#include <algorithm>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "graph/constant_operands.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/packing.h"

namespace plait {
namespace {

// A factor, as a read of a tensor that is surrounded by a literal.
struct Padded {
  Expr element;
  Conditions inside;
  Expr outside;
  // The part of the layer that has the conditions, and what that is without them.
  Expr whole, plain;
};

Expr only_computed_read(const Expr& factor) {
  const std::vector<Expr> reads = find_all(factor, ExprKind::Read);
  const bool is_plain = reads.size() == 1 && !is_constant(reads[0]) &&
                        reads[0]->tensor->dims.is_fixed() &&
                        std::ranges::none_of(reads[0]->indices, &Index::is_checked);
  return is_plain ? reads[0] : Expr();
}

Expr under_casts(Expr value) {
  while (value->kind == ExprKind::Cast) value = Expr(value->operands[0]);
  return value;
}

std::optional<Padded> match_padded(const Expr& factor) {
  const Expr element = only_computed_read(factor);
  if (!element) return std::nullopt;
  const Expr choice = under_casts(factor);
  if (choice->kind == ExprKind::If && choice->operands[0] == element &&
      choice->operands[1]->kind == ExprKind::Literal)
    return Padded{element, choice->indices, choice->operands[1], choice, element};
  return find_all(factor, ExprKind::If).empty() ? std::optional(Padded{element}) : std::nullopt;
}

bool is_in_bounds(const Expr& value) {
  return std::ranges::all_of(find_all(value, ExprKind::Read), [](const Expr& element) {
    for (size_t i = 0; i < element->indices.size(); ++i) {
      const Interval range = element->indices[i].range();
      if (range.min < 0 || range.max >= element->tensor->shape[i]) return false;
    }
    return true;
  });
}

// Terms that the sum skips may be products with zero instead, if their weights are finite.
std::optional<Padded> match_factor(const Expr& sum, size_t side) {
  const auto [conditions, product] = term_of(sum);
  const Expr& factor = product->operands[side];
  const Expr& other = product->operands[1 - side];
  std::optional<Padded> padded = match_padded(factor);
  if (!padded || conditions.empty() || padded->whole || under_casts(factor) != padded->element ||
      !is_constant(other) || !is_in_bounds(other) || !is_finite(other))
    return padded;
  return Padded{padded->element, conditions, literal(padded->element->dtype, 0), sum->operands[0],
                product};
}

// The source within its padding, and the element of that. Null unless each condition bounds an
// axis.
Expr padded_copy(const Padded& padded, const Tag& tag) {
  const Tensor& source = padded.element->tensor;
  std::vector<Index> at = padded.element->indices;
  Shape shape;
  for (size_t i = 0; i < at.size(); ++i) {
    const int64_t first = std::min<int64_t>(at[i].range().min, 0);
    shape.push_back(std::max(at[i].range().max + 1, source->shape[i]) - first);
    at[i] = at[i] - first;
  }
  const std::vector<Var> axes = make_axes(shape);
  std::vector<Index> inner;
  Conditions inside;
  for (size_t i = 0; i < at.size(); ++i) {
    inner.push_back(padded.element->indices[i] - at[i] + axes[i]);
    inside.insert(inside.end(), {inner[i], below(inner[i], source->shape[i])});
  }
  const auto is_edge = [&](const Index& condition) {
    return std::ranges::any_of(inside, [&](const Index& edge) {
      return substitute(edge, pair_up(axes, at)) == condition;
    });
  };
  if (!std::ranges::all_of(padded.inside, is_edge) || element_count(shape) > 4 * source->size())
    return {};
  const Expr body = if_then_else(inside, read(source, inner), padded.outside);
  return read(compute(source->name + '.' + std::string(kPackedSuffix), axes, body, tag), at);
}

class Packings {
 public:
  Packings(const Tensor& layer, const Layouts& layouts) : layer_(layer), layouts_(layouts) {}

  void add(const Padded& padded, const Layout& layout) {
    const Tensor& source = padded.element->tensor;
    const bool keeps_order =
        layout.block == 0 && layout.innermost == innermost_axis(source, layouts_);
    if (!keeps_order) {
      const Tensor copy =
          compute(source->name + '.' + std::string(kPackedSuffix), source->dims,
                  [&](const std::vector<Index>& at) { return read(source, at); }, {kPack});
      ways_.push_back(
          {source, copy, layout,
           replaced(layer_->body, padded.element, read(copy, padded.element->indices))});
    }

    const Expr element = padded.whole ? padded_copy(padded, {kPack}) : Expr();
    if (!element) return;
    ways_.push_back(
        {source, element->tensor, layout,
         replaced(layer_->body, padded.whole, replaced(padded.plain, padded.element, element))});
  }

  std::vector<PackedOperand> take() && { return std::move(ways_); }

 private:
  const Tensor& layer_;
  const Layouts& layouts_;
  std::vector<PackedOperand> ways_;
};

// The longest axis of the element's tensor whose subscript has only variables that `is_wanted`.
std::optional<size_t> longest_axis(const Expr& element,
                                   const std::function<bool(const Var&)>& is_wanted) {
  std::optional<size_t> longest;
  int64_t most = 1;
  for (size_t i = 0; i < element->indices.size(); ++i) {
    VarSet vars = element->indices[i].vars();
    const size_t all = vars.size();
    std::erase_if(vars, std::not_fn(is_wanted));
    // A group's channels have the number of the group too.
    const int64_t length = element_count(extents_of(vars)) * (vars.size() == all ? 2 : 1);
    if (!vars.empty() && length > most) std::tie(longest, most) = std::pair(i, length);
  }
  return longest;
}

}  // namespace

size_t innermost_axis(const Tensor& tensor, const Layouts& layouts) {
  const auto layout = layouts.find(tensor);
  return layout != layouts.end() ? layout->second.innermost : tensor->shape.size() - 1;
}

std::vector<PackedOperand> ways_to_pack(const Tensor& layer, const Layouts& layouts,
                                        const Machine& machine) {
  const Expr sum = find_reduction(layer->body);
  Packings packings(layer, layouts);
  if (is_transform(sum)) {
    const std::vector<Expr> reads = find_all(transformed(sum), ExprKind::Read);
    const auto is_channel = [&](const Var& var) { return var == layer->axes.back(); };
    if (const auto channels = reads.size() == 1 && !is_branch(layer->body)
                                  ? longest_axis(reads[0], is_channel)
                                  : std::nullopt)
      packings.add({reads[0]}, {*channels});
    return std::move(packings).take();
  }
  const std::vector<Expr> factors = term_of(sum).value->operands;
  for (const size_t side : {0, 1}) {
    const std::optional<Padded> padded = match_factor(sum, side);
    if (!padded || padded->element->indices.empty()) continue;
    const Expr& element = padded->element;
    const size_t innermost = innermost_axis(element->tensor, layouts);
    packings.add(*padded, {innermost});
    const auto terms =
        longest_axis(element, [&](const Var& var) { return contains(sum->axes, var); });
    if (terms && terms != innermost)
      packings.add(*padded, {.innermost = *terms, .has_spaced_runs = true});
    const Expr& other = factors[1 - side];
    if (is_constant(other) && is_depthwise(element, other)) {
      const auto channels = longest_axis(element, [&](const Var& var) {
        return depends_on(other, var) && !contains(sum->axes, var);
      });
      if (channels && channels != innermost) packings.add(*padded, {*channels});
    }
    if (side == 0 || is_constant(other)) continue;
    // Panels as wide as a tile, as constant weights are packed.
    const auto columns =
        longest_axis(element, [&](const Var& var) { return !depends_on(factors[0], var); });
    const int64_t lanes = std::max(machine.vector_bytes / byte_size(sum->dtype), 1);
    const int64_t width = (machine.vector_registers > 16 ? 4 : 3) * lanes;
    if (!columns) continue;
    const int64_t length = element->tensor->shape[*columns];
    const int64_t block = std::min(width, round_up(length, lanes));
    packings.add(*padded, {*columns, block == length ? 0 : block});
  }
  return std::move(packings).take();
}

}  // namespace plait
