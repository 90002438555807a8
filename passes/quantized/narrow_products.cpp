// Gives the factors of a sum of 8-bit products the types that the CPU multiplies fastest.
//
//   sum(k: (int32(x[k]) - z) * int32(w[o, k]))
//   =>  sum(k: int32(int16(x[k]) - z) * int32(w16[o, k]))           pairs of halfwords
//   or  sum(k: (int32(uint8(x[k] ^ 128)) - (z + 128)) * int32(w[o, k]))  fours of bytes
//   or  int32(sum(k: float32(int32(x[k]) - z) * w32[o, k]))
//
// A depthwise layer, or one on three channels, has no neighbouring terms to take together. But its
// sums stay below 2^24, so they are exact in float32, whose multiply-add is the next best thing.
// Every form gives the same bits.
#include <algorithm>

#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "graph/inlining.h"
#include "plait/ir/bit_field.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"
#include "quantized/shifted_input.h"

namespace plait {
namespace {

constexpr int64_t kExactInFloat = int64_t{1} << 24;
// A Read like `element`, of a new tensor that holds `function` of each of its source's.
// Fusion then has that source's producer store the new tensor instead, if it can.
Expr mapped(const Expr& element, const std::function<Expr(const Expr&)>& function) {
  const Tensor& source = element->tensor;
  if (!source) return function(element);
  const Tensor result =
      compute(source->name, source->dims,
              [&](const std::vector<Index>& at) { return function(read(source, at)); }, {"cast"});
  return read(result, element->indices);
}

Expr converted(DType type, const Expr& weights) {
  if (weights->dtype == type) return weights;
  return mapped(weights, [&](const Expr& weight) { return cast(type, weight); });
}

Expr wide(const Expr& value) { return cast(DType::Int32, value); }

// The input's `byte` less its zero point, in `type`.
Expr centred(const ShiftedInput& input, const Expr& byte, DType type) {
  const Expr value = cast(type, byte);
  return input.is_shifted() ? value - cast(type, input.narrow_zero_point()) : value;
}

Expr padded(const ShiftedInput& input, const Expr& value) {
  return if_then_else(input.conditions, value, literal(value->dtype, 0));
}

// fold_zero_points then takes the zero point out, and leaves bytes.
Expr as_bytes(ShiftedInput input, DType type) {
  if (input.element->dtype != type) {
    const auto flipped = [&](const Expr& byte) {
      if (byte->kind == ExprKind::Literal)
        return literal(
            Scalar::from_int(type, byte->value.as_int() + (is_signed(type) ? -128 : 128)));
      return apply(Op::Xor, cast(type, byte), literal(Scalar::from_int(type, 128)));
    };
    input.zero_point = wide(flipped(input.narrow_zero_point()));
    input.element = mapped(input.element, flipped);
  }
  return padded(input, centred(input, input.element, DType::Int32));
}

// Weights of under eight bits are signed and unsigned at once, so they suit any dot product.
Expr with_bit_fields(const Expr& sum, const ShiftedInput& input, const Expr& field, VectorDot dot) {
  const Expr signed_field = wide(cast(DType::Int8, field));
  Expr term;
  if (dot == VectorDot::None || !input.conditions.empty()) return {};
  if (dot == VectorDot::Halfwords) {
    const auto to_halfword = [&](const Expr& byte) { return centred(input, byte, DType::Int16); };
    term = wide(mapped(input.element, to_halfword)) * signed_field;
  } else if (dot == VectorDot::MixedBytes && is_signed(input.element->dtype)) {
    term = as_bytes(input, DType::Int8) * wide(field);
  } else {
    term =
        as_bytes(input, dot == VectorDot::MixedBytes ? DType::UInt8 : DType::Int8) * signed_field;
  }
  return reduce(Op::Add, sum->axes, term);
}

// A factor that a run computes cannot be packed when compiling. So a copy of it holds each pair of
// terms side by side, for the lanes that `columns` will have.
Expr in_pairs(const Expr& factor, const Var& axis, const Var& pair, const Var& term,
              const Var& columns) {
  std::vector<Var> own = axes_in_order(find_all(factor, ExprKind::Read).front());
  std::erase_if(own, [&](const Var& var) { return var == axis || var == columns; });
  own.push_back(pair);
  if (columns) own.push_back(columns);
  own.push_back(term);
  const Index position = (Index(pair) * 2) + term;
  const Expr value = if_then_else({below(position, lengths_of(std::vector{axis})[0])},
                                  substitute(factor, {{axis, position}}), literal(DType::Int16, 0));
  const std::vector<Var> axes = make_axes(lengths_of(own));
  return wide(
      read(compute("pairs", axes, substitute(value, pair_up(own, as_indices(axes))), {"cast"}),
           as_indices(own)));
}

// A matrix product of two activations.
Expr with_both_computed(const Expr& sum, VectorDot dot) {
  const Expr& product = sum->operands[0];
  if (!is_apply(product, Op::Mul) || sum->axes.size() != 1 ||
      !has_dot_product(dot, DType::Int16, DType::Int16))
    return {};
  std::vector<Expr> factors;
  for (const Expr& factor : product->operands) {
    const std::optional<ShiftedInput> input = match_shifted_input(factor);
    if (!input || !input->conditions.empty() || !input->element->tensor ||
        is_constant(input->element) || byte_size(input->element->dtype) != 1 ||
        std::ranges::any_of(input->element->indices, &Index::is_checked))
      return {};
    factors.push_back(centred(*input, input->element, DType::Int16));
  }
  const auto own_axis = [&](size_t side) {
    Var longest;
    for (const Var& var : factors[side]->vars) {
      if (!depends_on(factors[1 - side], var) &&
          (!longest || usual_extent(var) >= usual_extent(longest)))
        longest = var;
    }
    return longest;
  };
  const Var& axis = sum->axes[0];
  const Var columns = own_axis(1);
  if (!columns || columns == axis || !own_axis(0) || own_axis(0) == axis) return {};
  const std::vector<Var> halves = make_axes({ceil_div(lengths_of(sum->axes)[0], 2), 2}, "k");
  return reduce(Op::Add, halves,
                in_pairs(factors[0], axis, halves[0], halves[1], {}) *
                    in_pairs(factors[1], axis, halves[0], halves[1], columns));
}

// Null if it is best as it is.
Expr narrowed(const Expr& sum, VectorDot dot) {
  const std::optional<Operands> product = split_constant(sum->operands[0], Op::Mul);
  const auto input = product ? match_shifted_input(product->varying) : std::nullopt;
  if (!product) return with_both_computed(sum, dot);
  if (!input || byte_size(input->element->dtype) != 1) return {};
  const Expr& factor = product->constant;
  const Expr weights = factor->kind == ExprKind::Cast ? factor->operands[0] : factor;
  if (const std::optional<BitField> field = match_bit_field(weights);
      field && field->mask <= INT8_MAX)
    return with_bit_fields(sum, *input, weights, dot);
  const auto range = range_of_weights(weights);
  if (!range) return {};
  const Expr& element = input->element;
  const auto total = [&](const Expr& term) { return reduce(Op::Add, sum->axes, term); };

  const auto has_groups_of = [&](int64_t terms) {
    return !is_depthwise(input->element, weights) &&
           std::ranges::any_of(sum->axes,
                               [&](const Var& axis) { return axis.extent() % terms == 0; });
  };
  const auto are_within = [&](int64_t limit) { return range->min >= -limit && range->max < limit; };
  if (dot >= VectorDot::MixedBytes && has_groups_of(4) && are_within(128)) {
    const DType type = dot == VectorDot::MixedBytes ? DType::UInt8 : DType::Int8;
    return total(as_bytes(*input, type) * wide(converted(DType::Int8, weights)));
  }
  const bool has_halfwords = dot == VectorDot::Halfwords || dot == VectorDot::MixedBytes;
  if (has_halfwords && has_groups_of(2) && are_within(32768)) {
    const auto to_halfword = [&](const Expr& byte) { return centred(*input, byte, DType::Int16); };
    const Expr halfword = padded(*input, mapped(element, to_halfword));
    const DType stored = are_within(128) ? DType::Int8 : DType::Int16;
    return total(wide(halfword) * wide(converted(stored, weights)));
  }
  const int64_t largest_term = UINT8_MAX * std::max<int64_t>({-range->min, range->max, 1});
  if (element_count(extents_of(sum->axes)) > kExactInFloat / largest_term) return {};
  const auto to_float = [&](const Expr& byte) {
    return cast(DType::Float32, centred(*input, byte, DType::Int32));
  };
  // What many results share is converted once.
  const Expr real = is_depthwise(element, weights) ? to_float(element) : mapped(element, to_float);
  return wide(total(padded(*input, real) * converted(DType::Float32, weights)));
}

}  // namespace

Graph narrow_products(const Graph& graph, VectorDot dot) {
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) {
    const Expr sum = tensor->body ? find_reduction(tensor->body) : Expr();
    if (!sum || sum->op != Op::Add || sum->dtype != DType::Int32) return tensor;
    Expr faster = narrowed(sum, dot);
    if (!faster) return tensor;
    const Expr and_back = faster->kind == ExprKind::Cast ? cast(DType::Float32, faster) : Expr();
    return with_body(tensor, rewrite(tensor->body, [&](const Expr& node) {
                       if (node == sum) return faster;
                       return node == and_back ? faster->operands[0] : node;
                     }));
  });
}

}  // namespace plait
