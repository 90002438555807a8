#include "evaluator.h"

#include <memory>

#include "plait/ir/error.h"

namespace plait::interpreter {

template <class Value, class Node>
Formula<Value>* Evaluator::find_or_translate(Formulas<Value>& formulas, const Digest& digest,
                                             const VarSet& vars, const Node& node) {
  const auto [entry, is_new] = formulas.try_emplace(digest);
  Formula<Value>& formula = entry->second;
  formula.remembers_ = !is_new;
  if (is_new) {
    formula.clock_ = &clock_;
    formula.inputs_.push_back(&memory_);
    for (const Var& var : vars) formula.inputs_.push_back(variable(var));
    formula.compute_ = translate(node);
  }
  return &formula;
}

Formula<Scalar>* Evaluator::prepare(const Expr& expr) {
  Formula<Scalar>* formula = find_or_translate(exprs_, expr->digest, expr->vars, expr);
  formula->remembers_ |= expr->kind == ExprKind::Reduce;
  return formula;
}

Formula<int64_t>* Evaluator::prepare(const Index& index) {
  return find_or_translate(indices_, index.digest(), index.vars(), index);
}

std::function<bool()> Evaluator::prepare(const Conditions& conditions) {
  std::vector<Formula<int64_t>*> formulas;
  for (const Index& condition : conditions) formulas.push_back(prepare(condition));
  // Conditions have no order, so none may shield another's checked index.
  return [formulas] {
    bool holds = true;
    for (Formula<int64_t>* formula : formulas) holds &= (*formula)() >= 0;
    return holds;
  };
}

std::function<void()> Evaluator::repeat(std::span<const Var> axes, std::function<void()> body) {
  if (element_count(extents_of(axes)) == 0) return [] {};
  for (size_t i = axes.size(); i-- > 0;) {
    body = [this, axis = variable(axes[i]), extent = axes[i].extent(), inner = std::move(body)] {
      const int64_t outer = axis->value;  // A reduction may reuse the axis of one around it.
      for (int64_t value = 0; value < extent; ++value) {
        assign(axis, value);
        inner();
      }
      assign(axis, outer);
    };
  }
  return body;
}

std::function<Scalar()> Evaluator::translate(const Expr& expr) {
  std::vector<Formula<Scalar>*> operands;
  for (const Expr& operand : expr->operands) operands.push_back(prepare(operand));
  const Op op = expr->op;
  switch (expr->kind) {
    case ExprKind::Literal: return [value = expr->value] { return value; };
    case ExprKind::IndexValue:
      return [index = prepare(expr->indices[0])] {
        return Scalar::from_int(DType::Int64, (*index)());
      };
    case ExprKind::Read:
    case ExprKind::Load: return fetcher_(expr);
    case ExprKind::Cast:
      return [type = expr->dtype, operand = operands[0]] { return cast(type, (*operand)()); };
    case ExprKind::Apply:
      if (is_unary(op)) return [op, operand = operands[0]] { return apply(op, (*operand)()); };
      return [op, left = operands[0], right = operands[1]] {
        const Scalar first = (*left)();
        return apply(op, first, (*right)());
      };
    case ExprKind::Select:
      return [operands] {
        const bool holds = (*operands[0])().as_int() != 0;
        const Scalar then = (*operands[1])();
        const Scalar otherwise = (*operands[2])();
        return holds ? then : otherwise;
      };
    case ExprKind::If:
      return [holds = prepare(expr->indices), operands] { return (*operands[holds() ? 0 : 1])(); };
    case ExprKind::Reduce: {
      const auto total = std::make_shared<Scalar>();
      // A float32 total would stop growing in a long sum.
      const DType wide = op == Op::Add && is_float(expr->dtype) ? DType::Float64 : expr->dtype;
      const auto step = [op, wide, total, body = operands[0]] {
        *total = apply(op, *total, cast(wide, (*body)()));
      };
      return [total, identity = identity_of(op, wide), type = expr->dtype,
              run = repeat(expr->axes, step)] {
        *total = identity;
        run();
        return cast(type, *total);
      };
    }
  }
  throw InternalError("unknown kind of expression");
}

std::function<int64_t()> Evaluator::translate(const Index& index) {
  std::vector<std::pair<int64_t, const Variable*>> linear;
  std::vector<std::pair<int64_t, Formula<int64_t>*>> nested;
  for (const auto& [coefficient, atom] : index.terms()) {
    if (atom->var || atom->size) {
      linear.emplace_back(coefficient, variable(atom->var ? atom->var : atom->size));
    } else {
      nested.emplace_back(coefficient, find_or_translate(atoms_, atom->digest, atom->vars, *atom));
    }
  }
  return [linear, nested, constant = index.constant()] {
    int64_t sum = constant;
    for (const auto& [coefficient, var] : linear) sum += coefficient * var->value;
    for (const auto& [coefficient, atom] : nested) sum += coefficient * (*atom)();
    return sum;
  };
}

std::function<int64_t()> Evaluator::translate(const AtomNode& atom) {
  const int64_t bound = atom.bound;
  if (atom.kind == AtomKind::Checked) {
    return [this, length = prepare(atom.right), formula = prepare(Expr(atom.value))] {
      const int64_t value = (*formula)().as_int();
      if (value < 0 || value >= (*length)()) {
        fail(ErrorKind::Index, "{}: the index {} is out of range, expected one in [0, {})",
             subject_, value, (*length)());
      }
      return value;
    };
  }
  Formula<int64_t>* left = prepare(atom.left);
  if (atom.kind == AtomKind::Div) return [left, bound] { return floor_div((*left)(), bound); };
  if (atom.kind == AtomKind::Mod) return [left, bound] { return floor_mod((*left)(), bound); };
  Formula<int64_t>* right = prepare(atom.right);
  if (atom.kind == AtomKind::Min) return [left, right] { return std::min((*left)(), (*right)()); };
  if (atom.kind == AtomKind::Max) return [left, right] { return std::max((*left)(), (*right)()); };
  if (atom.kind == AtomKind::Product) return [left, right] { return (*left)() * (*right)(); };
  return
      [left, right] { return std::max<int64_t>((*left)(), 0) / std::max<int64_t>((*right)(), 1); };
}

void require_input_count(size_t received, size_t expected) {
  if (received == expected) return;
  fail(ErrorKind::Value, "received {} inputs, expected {}", received, expected);
}

void require_input(const std::string& name, const Array& received, DType dtype,
                   const Shape& shape) {
  if (received.dtype != dtype) {
    fail(ErrorKind::Type, "input '{}': received {}, expected {}", name, name_of(received.dtype),
         name_of(dtype));
  }
  if (received.shape != shape) {
    fail(ErrorKind::Value, "input '{}': received the shape {}, expected {}", name,
         to_string(received.shape), to_string(shape));
  }
}

}  // namespace plait::interpreter
