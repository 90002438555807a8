// Element-wise work. In floats it is read off the expression, whichever operator wrote that:
//
//   y[n, c] = max(x[n, c] * s[c], 0)   =>   clamp(multiply(x, constant[1, C]))
#include <algorithm>
#include <cmath>
#include <map>

#include "delegate/fragment.h"
#include "graph/inlining.h"
#include "plait/ir/rewrite.h"

namespace plait::delegating {
namespace {

using enum OperationKind;

/// The x of 1 / (1 + exp(-x)).
Expr logit_of(const Expr& expr) {
  Expr inner = expr;
  for (const Op op : {Op::Div, Op::Add, Op::Exp, Op::Neg}) {
    if (!is_apply(inner, op)) return {};
    if (!is_unary(op) && inner->operands[0] != literal(expr->dtype, 1)) return {};
    inner = Expr(inner->operands.back());
  }
  return inner;
}

class Raiser {
 public:
  explicit Raiser(FragmentBuilder& builder) : b_(builder), root_(builder.root) {}

  size_t raise(const Expr& expr) {
    const auto found = raised_.find(expr->digest);
    if (found != raised_.end()) return found->second;
    require(expr->dtype == root_->dtype, "it changes the type");
    size_t value = 0;
    if (is_known(expr)) {
      value = constant(expr);
    } else if (expr->kind == ExprKind::Read) {
      value = element(expr);
    } else if (expr->kind == ExprKind::Select) {
      value = prelu(expr);
    } else {
      require(expr->kind == ExprKind::Apply);
      value = arithmetic(expr);
    }
    return raised_[expr->digest] = value;
  }

  size_t add(Operation operation) {
    Shape shape(root_->shape.size(), 1);
    for (const size_t input : operation.inputs) {
      std::ranges::transform(shape, b_[input].shape, shape.begin(), std::ranges::max);
    }
    return b_.add(std::move(operation), shape);
  }

 private:
  /// With an extent of 1 along the axes that `expr` does not depend on.
  Shape shape_of(const Expr& expr) const {
    Shape shape;
    for (const Var& axis : root_->axes) shape.push_back(depends_on(expr, axis) ? axis.extent() : 1);
    return shape;
  }

  size_t constant(const Expr& expr) {
    std::optional<Quantization> quantization;
    if (b_.is_quantized()) {
      require(expr->kind == ExprKind::Read);
      quantization = b_.facts.quantization(expr->tensor);
      require(quantization.has_value());
    }
    const Tensor values = compute("operand", shape_of(expr), [&](const std::vector<Index>& at) {
      return substitute(expr, pair_up(root_->axes, at));
    });
    return b_.constant(b_.facts.evaluate(values), quantization);
  }

  size_t element(const Expr& read) {
    const Shape shape = shape_of(read);
    std::vector<Index> at;
    for (const Var& axis : root_->axes) at.push_back(depends_on(read, axis) ? Index(axis) : 0);
    require(element_count(shape) == read->tensor->size() &&
            flatten(at, shape) == flatten(read->indices, read->tensor->shape));
    return b_.reshape(b_.operand(read->tensor), shape);
  }

  // where(x < 0, slope * x, x), which may be three tensors.
  size_t prelu(const Expr& select) {
    const auto opened = [](const Expr& expr) {
      const bool can_open =
          expr->kind == ExprKind::Read && expr->tensor->kind == TensorKind::Compute;
      const Expr definition = can_open ? definition_of(expr) : expr;
      require(static_cast<bool>(definition));
      return definition;
    };
    const Expr condition = opened(select->operands[0]), product = opened(select->operands[1]);
    const Expr& x = select->operands[2];
    require(!b_.is_quantized() && condition == apply(Op::Less, x, literal(x->dtype, 0)) &&
            is_apply(product, Op::Mul) && shape_of(x) == root_->shape);
    const size_t side = product->operands[0] == x ? 1 : 0;
    require(product->operands[1 - side] == x && is_known(product->operands[side]));
    return add({PRelu, {raise(x), raise(product->operands[side])}});
  }

  std::optional<size_t> clamp(const Expr& expr) {
    for (const size_t side : {0, 1}) {
      const Expr& bound = expr->operands[side];
      if (!is_known(bound) || !bound->vars.empty()) continue;
      const Tensor number = compute("bound", std::vector<Var>{}, cast(DType::Float64, bound));
      const double value = b_.facts.evaluate(number).get(0).as_float();
      Operation operation{Clamp, {raise(expr->operands[1 - side])}};
      (expr->op == Op::Max ? operation.low : operation.high) = value;
      require(operation.low < HUGE_VAL && operation.high > -HUGE_VAL);
      return add(std::move(operation));
    }
    return std::nullopt;
  }

  size_t arithmetic(const Expr& expr) {
    if (expr->op == Op::Max || expr->op == Op::Min) {
      if (const std::optional<size_t> clamped = clamp(expr)) return *clamped;
    }
    require(!b_.is_quantized());
    if (const Expr logit = logit_of(expr)) return add({Sigmoid, {raise(logit)}});
    if (expr->op == Op::Neg) return raise(expr->operands[0] * literal(expr->dtype, -1));
    static const std::map<Op, OperationKind> kKinds{
        {Op::Add, Add},     {Op::Sub, Subtract}, {Op::Mul, Multiply}, {Op::Div, Divide},
        {Op::Max, Maximum}, {Op::Min, Minimum},  {Op::Exp, Exp},      {Op::Tanh, Tanh}};
    require(kKinds.contains(expr->op));
    Operation operation{kKinds.at(expr->op)};
    for (const Expr& operand : expr->operands) operation.inputs.push_back(raise(operand));
    return add(std::move(operation));
  }

  FragmentBuilder& b_;
  Tensor root_;
  std::unordered_map<Digest, size_t, Digest::Hash> raised_;
};

}  // namespace

size_t raise_elementwise(FragmentBuilder& b) {
  const Tensor& root = b.root;
  const Tag& tag = root->tag;
  Raiser raiser(b);
  std::vector<Expr> elements = find_all(root->body, ExprKind::Read);
  if (tag.op == "sigmoid") {
    // A quantized one also reads a table.
    std::erase_if(elements, [](const Expr& read) { return is_known(read->tensor); });
    return raiser.add({Sigmoid, {raiser.raise(elements.at(0))}});
  }
  // The body of a quantized sum or product is fitted to its scales.
  static const std::map<std::string, OperationKind> kQuantized{
      {"add", Add}, {"subtract", Subtract}, {"multiply", Multiply}};
  if (tag.attributes.contains("range") && kQuantized.contains(tag.op)) {
    require(elements.size() == 2, "it has a single number, or one tensor twice, as an operand");
    Operation operation{kQuantized.at(tag.op),
                        {raiser.raise(elements[0]), raiser.raise(elements[1])}};
    set_range(operation, root);
    return raiser.add(std::move(operation));
  }
  // The steps of a larger operator are not worth taking apart.
  require(tag.attributes.empty() || tag.op == "batch_norm");
  return raiser.raise(root->body);
}

}  // namespace plait::delegating
