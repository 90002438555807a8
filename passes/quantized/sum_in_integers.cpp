// Moves dequantization from the factors of a contraction to its result, as ONNX's QDQ form intends.
//
//   sum(k: (float32(int32(x[k]) - z) * s) * (float32(w[o, k]) * t[o]))
//   =>  float32(sum(k: (int32(x[k]) - z) * int32(w[o, k]))) * (s * t[o])
//
// The integer sum is exact, so this only leaves roundings out. Any other reduction, such as a pool,
// dequantizes as it reads, and one on integers widens as it reads, so that only bytes are stored.
#include <algorithm>
#include <unordered_set>

#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"
#include "plait/passes/graph.h"
#include "quantized/value_range.h"

namespace plait {
namespace {

// float32(int32(element) - zero_point) * scale
struct Dequantized {
  Expr element;
  Expr zero_point;  // May be null.
  Expr scale;

  Expr centred() const {
    const Expr wide = cast(DType::Int32, element);
    return zero_point ? wide - zero_point : wide;
  }
};

bool is_narrow(const Expr& expr) { return is_integer(expr->dtype) && byte_size(expr->dtype) <= 2; }

// What a Read stands for, unless it is of narrow integers.
Expr looked_into(Expr expr) {
  while (expr->tensor && expr->tensor->kind == TensorKind::Compute && !is_narrow(expr) &&
         !expr->tensor->body->has_reduce) {
    const Expr definition = definition_of(expr);
    if (!definition) break;
    expr = definition;
  }
  return expr;
}

// The narrow integer that `expr` is or widens, or null.
Expr narrow_under(const Expr& expr) {
  const Expr value = looked_into(expr);
  if (value->kind == ExprKind::Cast && value->dtype == DType::Int32 &&
      is_narrow(value->operands[0])) {
    return value->operands[0];
  }
  return is_narrow(value) ? value : Expr();
}

Expr widened_once(const Expr& word) {
  return cast(DType::Int64, word->kind == ExprKind::Cast ? word->operands[0] : word);
}

class Rewriter {
 public:
  explicit Rewriter(bool avoids_floats) : avoids_floats_(avoids_floats) {}
  Tensor operator()(const Tensor& tensor) {
    Tensor result = tensor;
    if (tensor->kind == TensorKind::Compute && tensor->body->kind == ExprKind::Reduce &&
        tensor->dtype == DType::Float32) {
      result = is_contraction(tensor->body) ? with_integer_sum(tensor) : with_inlined_reads(tensor);
    }
    if (tensor->kind == TensorKind::Compute && tensor->body->kind == ExprKind::Reduce &&
        tensor->dtype == DType::Int32 && is_contraction(tensor->body)) {
      result = with_inlined_widenings(tensor);
    }
    const auto is_known = [&](const Tensor& producer) { return known_.contains(producer); };
    if (std::ranges::all_of(result->producers, is_known)) known_.insert(result);
    return result;
  }

 private:
  bool is_known(const Expr& expr) const {
    return std::ranges::all_of(find_all(expr, ExprKind::Read),
                               [&](const Expr& node) { return known_.contains(node->tensor); });
  }

  // A scale or a zero point may also be one number that a run computes.
  bool is_parameter(const Expr& expr) const { return expr->vars.empty() || is_known(expr); }

  std::optional<Dequantized> match(const Expr& value) const {
    const Expr product = looked_into(value);
    if (!is_apply(product, Op::Mul) || product->dtype != DType::Float32) return std::nullopt;
    const Expr real = looked_into(product->operands[0]);
    if (real->kind != ExprKind::Cast || !is_parameter(product->operands[1])) return std::nullopt;
    std::optional<Dequantized> found = match_integer(real->operands[0]);
    if (found) found->scale = product->operands[1];
    return found;
  }

  std::optional<Dequantized> match_integer(const Expr& value) const {
    const Expr integer = looked_into(value);
    Dequantized found{narrow_under(integer)};
    if (is_apply(integer, Op::Sub) && integer->dtype == DType::Int32) {
      found = {narrow_under(integer->operands[0]), integer->operands[1]};
      const Expr byte = narrow_under(found.zero_point);
      if (!byte || !is_parameter(found.zero_point)) return std::nullopt;
      if (!is_known(byte)) found.zero_point = cast(DType::Int32, byte);
    }
    return found.element ? std::optional(found) : std::nullopt;
  }

  Tensor with_inlined_widenings(const Tensor& tensor) const {
    return inline_reads(tensor, [&](const Expr& element) {
      const bool is_wide = element->dtype == DType::Int32 && !is_known(element);
      const std::optional<Dequantized> found = is_wide ? match_integer(element) : std::nullopt;
      return found ? found->centred() : Expr();
    });
  }

  Tensor with_inlined_reads(const Tensor& tensor) const {
    return inline_reads(tensor, [&](const Expr& element) {
      const std::optional<Dequantized> found = match(element);
      return found ? cast(DType::Float32, found->centred()) * found->scale : Expr();
    });
  }

  Tensor with_integer_sum(const Tensor& tensor) const {
    const Expr& sum = tensor->body;
    const Expr& product = sum->operands[0];
    if (!is_apply(product, Op::Mul)) return tensor;
    const size_t side = is_known(product->operands[0]) ? 1 : 0;
    const auto [conditions, padded] = term_of(Op::Add, product->operands[side]);
    const std::optional<Dequantized> input = match(padded);
    const std::optional<Dequantized> weights = match(product->operands[1 - side]);
    if (!input || !weights) return tensor;
    const bool are_bytes =
        byte_size(input->element->dtype) + byte_size(weights->element->dtype) == 2;
    if (!are_bytes && !avoids_floats_) return tensor;
    const Expr scale = input->scale * weights->scale;
    const bool is_constant_weights = is_known(product->operands[1 - side]);
    const auto is_summed = [&](const Var& axis) { return depends_on(scale, axis); };

    // A table of these must not repeat them, as a window that slides over the weights would.
    const auto repeats = [&](const Expr& table) {
      const auto is_plain = [](const Index& index) { return !index.is_checked(); };
      return !std::ranges::all_of(indices_in(table), is_plain) || !weights->element->tensor ||
             element_count(extents_of(table->vars)) > weights->element->tensor->size();
    };
    const auto is_affine = [](const Expr& table) {
      return std::ranges::all_of(indices_in(table), &Index::is_affine);
    };
    const auto can_tabulate = [&](const Expr& table) {
      return is_affine(table) || !repeats(table);
    };
    if (std::ranges::any_of(sum->axes, is_summed) || !can_tabulate(scale) ||
        (is_constant_weights && !can_tabulate(weights->centred())))
      return tensor;
    Expr weight = weights->centred();
    const Expr factor = if_then_else(conditions, input->centred(), literal(DType::Int32, 0));
    const ValueRange range =
        sum_range(sum->axes, cast(DType::Int64, factor) * widened_once(weight));
    const DType type = range.fits(DType::Int32) ? DType::Int32 : DType::Int64;
    if (type == DType::Int64 && !avoids_floats_) return tensor;
    if (is_constant_weights && weights->zero_point && byte_size(weights->element->dtype) == 1) {
      weight = cast(DType::Int32, tabulate(tensor->name, weight->vars, cast(DType::Int16, weight)));
    }
    const Expr term = cast(type, factor) * cast(type, weight);
    TensorNode integers = *tensor;
    integers.body = reduce(Op::Add, sum->axes, term);
    const Expr total = read(make_tensor(std::move(integers)), as_indices(tensor->axes));
    return with_body(tensor,
                     cast(DType::Float32, total) * tabulate(tensor->name, scale->vars, scale));
  }

  bool avoids_floats_;
  std::unordered_set<Tensor> known_;  // Those that depend on no input.
};

}  // namespace

Graph sum_in_integers(const Graph& graph, bool avoids_floats) {
  Rewriter rewriter(avoids_floats);
  return rewrite(graph, [&](const Tensor& tensor, const Tensor&) { return rewriter(tensor); });
}

}  // namespace plait
