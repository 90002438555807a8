#include "graph/winograd_match.h"

#include <algorithm>

#include "analysis/access.h"
#include "graph/constant_operands.h"
#include "plait/ir/rewrite.h"
#include "quantized/shifted_input.h"

namespace plait {
namespace {

// Finds the axis whose sum with `tap` is all that `input` needs of either.
std::optional<Slide> find_slide(Expr& input, const std::vector<Var>& axes, const Var& tap) {
  for (const Var& axis : axes) {
    if (!depends_on(input, axis) || !depends_on(input, tap)) continue;
    const Var position("position", axis.length() + 2);
    const Expr padded = substitute(input, {{axis, position}, {tap, 0}});
    if (substitute(padded, {{position, Index(axis) + tap}}) != input) continue;
    input = padded;
    return Slide{axis, tap, position};
  }
  return std::nullopt;
}

// Takes the widening off both factors, if the input is a halfword that holds a byte less its zero
// point.
bool narrow(Operands& product) {
  if (product.varying->kind != ExprKind::Cast || product.constant->kind != ExprKind::Cast)
    return false;
  product = {product.varying->operands[0], product.constant->operands[0]};
  Expr element = term_of(Op::Add, product.varying).value;
  if (element->dtype != DType::Int16) return false;
  if (element->tensor && element->tensor->kind == TensorKind::Compute)
    element = Expr(element->tensor->body);
  const std::optional<ShiftedInput> input = match_shifted_input(element);
  return input && byte_size(input->element->dtype) == 1;
}

}  // namespace

std::optional<Convolution> match_convolution(const Tensor& tensor) {
  const Expr sum = tensor->kind == TensorKind::Compute ? find_reduction(tensor->body) : Expr();
  if (!sum || sum->op != Op::Add || sum->axes.size() != 3 || !lengths_of(sum->axes).is_fixed())
    return {};
  std::optional<Operands> product = split_constant(sum->operands[0], Op::Mul);
  if (!product || std::ranges::any_of(indices_in(sum), &Index::is_checked)) return {};
  if (sum->dtype != DType::Float32 && !(sum->dtype == DType::Int32 && narrow(*product))) return {};
  Convolution conv{sum, product->constant, product->varying};
  for (const Var& axis : sum->axes) {
    const auto slide =
        axis.extent() == 3 ? find_slide(conv.input, tensor->axes, axis) : std::nullopt;
    if (slide) {
      conv.slides.push_back(*slide);
    } else {
      conv.channel = axis;
    }
  }
  VarSet filters = conv.weights->vars;
  std::erase_if(filters, [&](const Var& var) { return contains(sum->axes, var); });
  if (conv.slides.size() != 2 || filters.size() != 1 || depends_on(product->varying, filters[0]))
    return {};
  conv.filter = filters[0];
  std::ranges::copy_if(tensor->axes, std::back_inserter(conv.batch),
                       [&](const Var& axis) { return depends_on(conv.input, axis); });
  return conv;
}

Expr padded_input(const Convolution& conv, const Index& row, const Index& column) {
  const Var& down = conv.slides[0].position;
  const Var& across = conv.slides[1].position;
  return if_then_else({below(row, down.length()), below(column, across.length())},
                      substitute(conv.input, {{down, row}, {across, column}}),
                      literal(conv.input->dtype, 0));
}

}  // namespace plait
