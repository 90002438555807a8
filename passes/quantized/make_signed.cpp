// Stores unsigned activations as signed ones, which are all that a chip's dot products take.
//
//   u[i] = uint8(clip(v[i], 0, 255));  y = sum(k: (int32(u[k]) - z) * w[k])
//   =>  s[i] = int8(clip(v[i] - 128, -128, 127));  y = sum(k: (int32(s[k]) - (z - 128)) * w[k])
//
// The 128 joins a constant on both sides, so only the graph's inputs and outputs are converted.
#include <algorithm>
#include <unordered_map>

#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "graph/inlining.h"

#include <cmath>
#include "plait/ir/rewrite.h"
#include "plait/passes/accelerator.h"
#include "plait/passes/graph.h"
#include "plait/passes/offload.h"
#include "quantized/value_range.h"

namespace plait {
namespace {

bool is_narrow_unsigned(DType type) { return type == DType::UInt8 || type == DType::UInt16; }
DType signed_type(DType type) { return byte_size(type) == 1 ? DType::Int8 : DType::Int16; }
double middle_of(DType type) { return -ValueRange::of(signed_type(type)).min; }

// The unsigned value that a signed one stands for, as an int32.
Expr widened(const Expr& flipped) {
  return cast(DType::Int32, flipped) - literal(DType::Int32, -middle_of(flipped->dtype));
}

bool widens_unsigned(const Expr& node) {
  return node->kind == ExprKind::Cast &&
         (node->dtype == DType::Int32 || node->dtype == DType::Int64) &&
         is_narrow_unsigned(node->operands[0]->dtype) && is_view(node->operands[0]) &&
         !is_constant(node);
}

bool multiplies_weights(const Tensor& tensor) {
  const Expr& sum = tensor->body;
  return sum && sum->kind == ExprKind::Reduce && is_integer(sum->dtype) && is_contraction(sum) &&
         split_constant(term_of(sum).value, Op::Mul);
}

// A pool, or the first step of a softmax.
bool reduces_unsigned(const Tensor& tensor) {
  const Expr& body = tensor->body;
  if (!body || body->kind != ExprKind::Reduce || !is_integer(body->dtype)) return false;
  const std::vector<Expr> reads = find_all(body, ExprKind::Read);
  return reads.size() == 1 && is_narrow_unsigned(reads[0]->dtype) && !is_constant(reads[0]);
}

bool has_unsigned_factor(const Tensor& tensor) {
  return multiplies_weights(tensor) &&
         std::ranges::any_of(find_all(tensor->body, ExprKind::Cast), widens_unsigned);
}

// `value - amount`, in the constant that it adds if it has one. Null if that could wrap.
Expr lowered(const Expr& value, const Expr& amount) {
  const DType type = value->dtype;
  const auto has_room = [&](const Expr& part, ValueRange by) {
    return (value_range(part) + (by * ValueRange{-1, -1})).fits(type);
  };
  const bool is_shift = is_apply(value, Op::ShiftRight) && is_constant(value->operands[1]);

  const Expr& sum = is_shift ? value->operands[0] : value;
  if (const std::optional<Operands> split = split_constant(sum, Op::Add)) {
    const Expr count = is_shift ? value->operands[1] : literal(type, 0);
    const ValueRange bits = value_range(count);
    const ValueRange units =
        value_range(amount) * ValueRange{std::exp2(bits.min), std::exp2(bits.max)};
    if (bits.min >= 0 && has_room(sum, units)) {
      const Expr offset = split->constant - apply(Op::ShiftLeft, amount, count);
      const Expr total = split->varying + tabulate_if_whole("offset", offset);
      return is_shift ? apply(Op::ShiftRight, total, count) : total;
    }
  }
  return has_room(value, value_range(amount)) ? value - amount : Expr();
}

class Flipper {
 public:
  explicit Flipper(bool takes_pools) : takes_pools_(takes_pools) {}

  Tensor operator()(const Tensor& tensor) {
    if (tensor->kind != TensorKind::Compute) return tensor;
    const bool flips = is_narrow_unsigned(tensor->dtype) && tensor->depends_on_input &&
                       (!is_view(tensor) || reads_only_flipped(tensor->body));
    const bool is_pool = takes_pools_ && reduces_unsigned(tensor);
    const bool insists = is_pool || multiplies_weights(tensor);
    TensorNode node = *tensor;
    node.body = with_flipped_reads(flips ? flip(tensor->body, is_pool) : tensor->body, insists);
    if (!flips) return with_body(tensor, node.body);
    for (const char* name : {"zero_point", "range"}) {
      if (!node.tag.attributes.contains(name)) continue;
      for (int64_t& value : node.tag.attributes.at(name))
        value -= std::llround(middle_of(tensor->dtype));
    }
    node.quantization.reset();
    const Tensor flipped = make_tensor(std::move(node));
    // This is left only if it is an output, or the operand of something opaque.
    TensorNode twin = *tensor;
    twin.body = cast(tensor->dtype, widened(read(flipped, as_indices(tensor->axes))));
    twin.tag = {"cast"};
    twin.merged.clear();
    return flipped_.emplace(make_tensor(std::move(twin)), flipped).first->first;
  }

 private:
  bool reads_only_flipped(const Expr& view) const {
    return std::ranges::all_of(find_all(view, ExprKind::Read), [&](const Expr& element) {
      return flipped_.contains(element->tensor);
    });
  }

  // The steps of a softmax must all read the one copy.
  bool has_copy(const Expr& widening) const {
    return takes_pools_ && converted_.contains(widening->operands[0]->tensor);
  }

  Expr with_flipped_reads(const Expr& body, bool converts) {
    const Expr shifted = rewrite(body, [&](const Expr& node) {
      if (widens_unsigned(node) && (converts || reads_only_flipped(node) || has_copy(node))) {
        const Expr flipped = flip(node->operands[0], true);
        return cast(node->dtype, flipped) - literal(node->dtype, -middle_of(flipped->dtype));
      }
      if (!is_integer(node->dtype) || !has_literal(node, Op::Sub) ||
          !has_literal(node->operands[0], Op::Sub))
        return node;
      const Expr& inner = node->operands[0];
      const Expr amount = inner->operands[1] + node->operands[1];
      return amount == literal(node->dtype, 0) ? inner->operands[0] : inner->operands[0] - amount;
    });
    return rewrite(shifted, [&](const Expr& node) {
      const auto found = flipped_.find(node->tensor);
      return found == flipped_.end()
                 ? node
                 : cast(node->dtype, widened(read(found->second, node->indices)));
    });
  }

  // With `converts`, a tensor that is not flipped gets a copy that is, for its many reads.
  Expr flip(const Expr& value, bool converts) {
    const std::vector<Expr>& operands = value->operands;
    const bool is_extreme = value->op == Op::Min || value->op == Op::Max;
    if (const auto found = flipped_.find(value->tensor); found != flipped_.end())
      return read(found->second, value->indices);
    if (value->tensor && (converts || value->tensor->kind == TensorKind::Constant))
      return read(converted(value->tensor), value->indices);
    if (value->kind == ExprKind::If && count_nodes(value) <= kMaxFlippedNodes)
      return if_then_else(value->indices, flip(operands[0], converts), flip(operands[1], converts));
    if (value->kind == ExprKind::Apply && is_extreme && operands[1]->kind == ExprKind::Literal)
      return apply(value->op, flip(operands[0], converts), flip(operands[1], converts));
    if (value->kind == ExprKind::Reduce && is_extreme)
      return reduce(value->op, value->axes, flip(operands[0], converts));
    const Expr clamped =
        value->kind == ExprKind::Cast ? flip_clamp(value->dtype, operands[0]) : Expr();
    return clamped ? clamped : flip_as_it_is(value);
  }

  static Expr flip_as_it_is(const Expr& value) {
    return cast(signed_type(value->dtype),
                cast(DType::Int32, value) - literal(DType::Int32, middle_of(value->dtype)));
  }

  static Expr flip_clamp(DType type, const Expr& clamp) {
    if (!is_signed(clamp->dtype) || byte_size(clamp->dtype) < 4 || !has_literal(clamp, Op::Min) ||
        !has_literal(clamp->operands[0], Op::Max))
      return {};
    const Expr middle = literal(clamp->dtype, middle_of(type));
    const Expr& floored = clamp->operands[0];
    const Expr value = lowered(floored->operands[0], middle);
    if (!value || !value_range(floored->operands[1]).fits(type) ||
        !value_range(clamp->operands[1]).fits(type))
      return {};
    return cast(signed_type(type),
                apply(Op::Min, apply(Op::Max, value, floored->operands[1] - middle),
                      clamp->operands[1] - middle));
  }

  Tensor converted(const Tensor& source) {
    Tensor& copy = converted_[source];
    if (!copy) {
      copy = compute(source->name, source->dims,
                     [&](const std::vector<Index>& at) { return flip_as_it_is(read(source, at)); },
                     {"cast"});
    }
    return copy;
  }

  static constexpr int64_t kMaxFlippedNodes = 256;
  bool takes_pools_;
  std::unordered_map<Tensor, Tensor> flipped_, converted_;  // By the unsigned tensor.
};

Graph flip_graph(const Graph& graph, bool takes_pools) {
  const auto gains = [&](const Tensor& tensor) {
    return has_unsigned_factor(tensor) || (takes_pools && reduces_unsigned(tensor));
  };
  if (std::ranges::none_of(topological_order(graph), gains)) return graph;
  Flipper flipper(takes_pools);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) { return flipper(tensor); });
}

}  // namespace

Graph make_signed(const Graph& graph) { return flip_graph(graph, false); }

Graph make_signed(const Graph& graph, const accelerator::Accelerator& accelerator) {
  const auto pools_bytes = [](const accelerator::Primitive& primitive) {
    const Expr reduction = find_reduction(primitive.result().body);
    return reduction && is_integer(reduction->dtype) && !is_contraction(reduction);
  };
  return flip_graph(graph, std::ranges::any_of(accelerator.primitives, pools_bytes));
}

}  // namespace plait
