// Builds a primitive a field at a time, and takes its subscripts and layouts apart.
#include <algorithm>

#include "analysis/access.h"
#include "offload/symbols.h"
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/text.h"

namespace plait::accelerator {
namespace {

void require_known(const Primitive& primitive, std::string_view field, const Expr& expr,
                   std::span<const Var> axes = {}) {
  for (const Var& var : expr->vars) {
    if (contains(primitive.sizes, var) || contains(axes, var)) continue;
    fail(ErrorKind::Value, "{} uses '{}', which is not one of this primitive's sizes{}", field,
         var.name(), axes.empty() ? "" : " or axes, or is not reduced over");
  }
  for (const Expr& element : find_all(expr, ExprKind::Read)) {
    if (std::ranges::count(primitive.operands, element->tensor, &Operand::symbol) > 0) continue;
    fail(ErrorKind::Value, "{} reads '{}', which is not one of this primitive's operands", field,
         element->tensor->name);
  }
}

void require_size(const Primitive& primitive, std::string_view field, const Expr& size) {
  require_known(primitive, field, size);
  if (size->dtype != DType::Int64 || !find_all(size, ExprKind::Read).empty() ||
      (size->kind == ExprKind::Literal && size->value.as_int() < 0)) {
    fail(ErrorKind::Value, "received {} for {}, expected arithmetic on sizes, 0 or more",
         spell(size), field);
  }
}

bool is_literal_or_scalar(const Primitive& primitive, const Expr& expr) {
  return expr->kind == ExprKind::Literal ||
         (expr->tensor && primitive.operand_of(expr).role == Role::Scalar);
}

std::vector<Var> vars_of(std::span<const Axis> axes) {
  std::vector<Var> vars;
  for (const Axis& axis : axes) vars.push_back(axis.var);
  return vars;
}

void check_body(const Primitive& primitive, const Operand& operand) {
  require_known(primitive, "function", operand.body, operand.axes);
  for (const Expr& reduction : find_all(operand.body, ExprKind::Reduce)) {
    for (const Var& axis : reduction->axes) {
      if (contains(vars_of(primitive.reduce_axes), axis)) continue;
      fail(ErrorKind::Value, "function reduces over '{}', expected one of this primitive's axes",
           axis.name());
    }
  }
  for (const Expr& element : find_all(operand.body, ExprKind::Read)) {
    if (primitive.operand_of(element).role == Role::Table) continue;
    for (const Index& index : element->indices) {
      if (find_all(value_of(index), ExprKind::Read).empty()) continue;
      fail(ErrorKind::Value, "function subscripts '{}' with an operand, expected axes and sizes",
           element->tensor->name);
    }
  }
}

// Whether `subscript` is linear in the axes, and has no term that its fields leave out.
bool is_linear(const Primitive& primitive, const Expr& subscript) {
  Substitution arbitrary;
  for (const Var& size : primitive.sizes) arbitrary.emplace_back(size, 3 + arbitrary.size());
  const std::optional<Index> index = as_index(substitute(subscript, arbitrary));
  return index && index->is_affine();
}

Subscript take_apart(const Primitive& primitive, const Operand& operand, size_t dimension,
                     const Expr& value, size_t rank) {
  const auto refuse = [&](std::string_view expected) {
    fail(ErrorKind::Value, "function reads '{}' at {}, expected {}", operand.name(), spell(value),
         expected);
  };
  if (!is_linear(primitive, value)) refuse("a sum of multiples of axes; `layout` can block them");
  Substitution origin;
  for (const Axis& axis : primitive.axes) origin.emplace_back(axis.var, 0);
  Subscript subscript{.offset = substitute(value, origin)};
  for (size_t i = 0; i < origin.size(); ++i) {
    if (!depends_on(value, origin[i].first)) continue;
    std::optional<size_t>& position = i < rank ? subscript.axis : subscript.tap;
    if (position) refuse("at most one axis of the result and one of the reduction in a subscript");
    position = i;
    Substitution step = origin;
    step[i].second = 1;
    (i < rank ? subscript.stride : subscript.dilation) = substitute(value, step) - subscript.offset;
    if (value != index_value(origin[i].first)) continue;
    if (operand.shape[dimension] != primitive.axes[i].extent) {
      fail(ErrorKind::Value,
           "function reads axis {} of '{}', whose extent is {}, with '{}', whose extent is {}",
           dimension, operand.name(), spell(operand.shape[dimension]), origin[i].first.name(),
           spell(primitive.axes[i].extent));
    }
    subscript.plain = i;
  }
  return subscript;
}

void check_subscripts(const Primitive& primitive, const Operand& operand) {
  std::vector<size_t> used;
  for (const Subscript& subscript : operand.subscripts) {
    for (const std::optional<size_t>& axis : {subscript.axis, subscript.tap}) {
      if (!axis) continue;
      if (std::ranges::count(used, *axis) > 0) {
        fail(ErrorKind::Value, "function uses '{}' in two subscripts of '{}', expected one",
             primitive.axes[*axis].var.name(), operand.name());
      }
      used.push_back(*axis);
    }
  }
}

// `index` as a digit of `var`.
std::optional<Digit> as_digit(const Index& index, const Var& var) {
  std::vector<int64_t> bounds{1};
  for_each_atom(index, [&](const AtomNode& atom) {
    if (atom.bound > 0) bounds.push_back(atom.bound);
  });
  const int64_t modulus = index.range().max + 1;
  for (const int64_t divisor : bounds) {
    if (index == floor_div(var, divisor)) return Digit{.divisor = divisor};
    if (modulus > 0 && index == floor_mod(floor_div(var, divisor), modulus)) {
      return Digit{.divisor = divisor, .modulus = modulus};
    }
  }
  return std::nullopt;
}

bool covers_once(std::vector<Digit> digits, size_t axis) {
  std::erase_if(digits, [&](const Digit& digit) { return digit.axis != axis; });
  std::ranges::sort(digits, {}, &Digit::divisor);
  int64_t next = 1;
  for (const Digit& digit : digits) {
    if (digit.divisor != next) return false;
    next *= digit.modulus;
  }
  return next == 0;
}

}  // namespace

Operand::Operand(Role role, const std::string& name, DType dtype, std::vector<Expr> shape)
    : role(role),
      symbol(
          placeholder(name, dtype, Shape(shape.size(), role == Role::Table ? kTableEntries : 2))),
      shape(std::move(shape)) {
  for (size_t axis = 0; axis < this->shape.size(); ++axis) layout.push_back({axis});
}

void Operand::set_layout(const std::vector<Var>& logical, const std::vector<Expr>& stored) {
  std::vector<Digit> digits;
  for (const Expr& subscript : stored) {
    const std::optional<Index> index = as_index(subscript);
    const auto var =
        std::ranges::find(logical, subscript->vars.size() == 1 ? subscript->vars[0] : Var());
    std::optional<Digit> digit =
        index && var != logical.end() ? as_digit(*index, *var) : std::nullopt;
    if (!digit) {
      fail(ErrorKind::Value, "received {}, expected `i`, `i // a`, `i % b` or `i // a % b`",
           spell(subscript));
    }
    digit->axis = var - logical.begin();
    digits.push_back(*digit);
  }
  for (size_t axis = 0; axis < logical.size(); ++axis) {
    if (covers_once(digits, axis)) continue;
    fail(ErrorKind::Value, "its subscripts do not give each value of '{}' one place",
         logical[axis].name());
  }
  // `i // 16` next to `i % 16` only pads the axis, which leaves it linear for the neighbours.
  layout.clear();
  for (const Digit& digit : digits) {
    const bool merges = !layout.empty() && layout.back().axis == digit.axis &&
                        layout.back().modulus == 0 &&
                        layout.back().divisor == digit.divisor * digit.modulus;
    if (merges) {
      layout.back() = {digit.axis, digit.divisor, 0, layout.back().multiple * digit.modulus};
    } else {
      layout.push_back(digit);
    }
  }
}

Var Primitive::add_size(std::string size) { return sizes.emplace_back(symbol(std::move(size))); }

Var Primitive::add_reduce_axis(std::string axis, const Expr& extent) {
  require_size(*this, "extent", extent);
  reduce_axes.push_back({symbol(std::move(axis)), extent});
  return reduce_axes.back().var;
}

void Primitive::add_operand(Operand operand) {
  for (const Expr& extent : operand.shape) {
    require_size(*this, operand.role == Role::Workspace ? "nbytes" : "shape", extent);
    if (operand.role == Role::Workspace || extent != literal(DType::Int64, 0)) continue;
    fail(ErrorKind::Value, "received 0 in shape, expected 1 or more");
  }
  if (operand.role == Role::Scalar && is_half(operand.symbol->dtype)) {
    fail(ErrorKind::Type, "received dtype float16, expected one that C can pass by value");
  }
  if (operand.padding) {
    require_known(*this, "padding", operand.padding);
    if (!is_literal_or_scalar(*this, operand.padding) ||
        operand.padding->dtype != operand.symbol->dtype) {
      fail(ErrorKind::Type, "received {} for padding, expected a number or a scalar of {}",
           spell(operand.padding), name_of(operand.symbol->dtype));
    }
  }
  if (operand.row_stride && operand.layout.size() < 2) {
    fail(ErrorKind::Value, "received a row_stride, expected two axes or more with one");
  }
  if (operand.body) check_body(*this, operand);
  operands.push_back(std::move(operand));
}

void Primitive::set_result(Operand operand, const Expr& continues) {
  add_operand(operand);
  const Expr& meaning = operand.body;
  const std::vector<Expr> reductions = find_all(meaning, ExprKind::Reduce);
  if (reductions.size() > 1) {
    fail(ErrorKind::Value, "function has {} reductions, expected one at most", reductions.size());
  }
  require_known(*this, "accumulates", continues);
  if (continues->dtype != DType::Bool || !is_literal_or_scalar(*this, continues)) {
    fail(ErrorKind::Type, "received {} for accumulates, expected True, False or a bool scalar",
         spell(continues));
  }
  if (continues != literal(DType::Bool, 0) && meaning->kind != ExprKind::Reduce) {
    fail(ErrorKind::Value, "received accumulates, expected a function that is only a reduction");
  }
  accumulates = continues;
  for (size_t i = 0; i < operand.axes.size(); ++i)
    axes.push_back({operand.axes[i], operand.shape[i]});
  for (const Axis& axis : reduce_axes) {
    if (!reductions.empty() && contains(reductions[0]->axes, axis.var)) axes.push_back(axis);
  }
  visit(meaning, [&](const Expr& node) {
    if (node->kind != ExprKind::If) return;
    fail(ErrorKind::Value,
         "function has a condition on axes or sizes, expected `padding=` instead");
  });
  for (const Expr& element : find_all(meaning, ExprKind::Read)) {
    Operand& source = *std::ranges::find(operands, element->tensor, &Operand::symbol);
    if (source.role == Role::Table) continue;
    if (!source.subscripts.empty()) {
      fail(ErrorKind::Value, "function reads '{}' at two lists of subscripts, expected one",
           source.name());
    }
    for (size_t i = 0; i < element->indices.size(); ++i) {
      source.subscripts.push_back(
          take_apart(*this, source, i, value_of(element->indices[i]), operand.axes.size()));
    }
    check_subscripts(*this, source);
  }
}

void Primitive::add_limit(const Expr& condition, std::string reason) {
  require_known(*this, "condition", condition);
  const auto is_scalar = [&](const Expr& element) { return is_literal_or_scalar(*this, element); };
  if (condition->dtype != DType::Bool ||
      !std::ranges::all_of(find_all(condition, ExprKind::Read), is_scalar)) {
    fail(ErrorKind::Type, "received {} for condition, expected a comparison of sizes or scalars",
         spell(condition));
  }
  limits.push_back({condition, std::move(reason)});
}

void Primitive::set_call(std::string statements, std::vector<std::string> names,
                         std::string finish) {
  call = std::move(statements);
  wait = std::move(finish);
  passed = std::move(names);
}

const Operand& Primitive::result() const {
  return *std::ranges::find(operands, Role::Result, &Operand::role);
}

const Operand& Primitive::operand_of(const Expr& element) const {
  return *std::ranges::find(operands, element->tensor, &Operand::symbol);
}

bool Primitive::passes(const Operand& operand) const {
  return std::ranges::count(passed, operand.name()) > 0;
}

bool Primitive::has_memory() const {
  return std::ranges::any_of(operands, [](const Operand& operand) { return !!operand.memory; });
}

bool Primitive::is_in_window(size_t axis) const {
  return std::ranges::any_of(operands, [&](const Operand& operand) {
    return std::ranges::any_of(operand.subscripts, [&](const Subscript& subscript) {
      return !subscript.plain && (subscript.axis == axis || subscript.tap == axis);
    });
  });
}

std::optional<int64_t> Primitive::fixed_extent(size_t axis) const {
  const Expr& extent = axes[axis].extent;
  if (extent->kind != ExprKind::Literal || is_in_window(axis)) return std::nullopt;
  return extent->value.as_int();
}

}  // namespace plait::accelerator
