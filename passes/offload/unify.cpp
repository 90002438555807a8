// Walks a primitive's meaning and an expression together, and backtracks over the choices.
//
//   max(sum(a * w) + bias, low)  against  sum(u[k, j] * (k >= 1 ? v[k - 1] : 0.0))
//   =>  a = v[k - 1] where k >= 1,  w = u[k, j],  bias = 0,  low = -inf
#include "offload/unify.h"

#include <algorithm>

#include "analysis/access.h"
#include "analysis/subexpressions.h"
#include "offload/miss.h"
#include "offload/symbols.h"
#include "plait/ir/rewrite.h"
#include "plait/ir/stmt.h"

namespace plait::accelerator {
namespace {

constexpr size_t kMaxAlternatives = 16;

bool is_commutative(Op op) {
  return op == Op::Add || op == Op::Mul || op == Op::Min || op == Op::Max || op == Op::And ||
         op == Op::Or || op == Op::Xor || op == Op::Equal;
}

// What `op` may have on its right, and leave its left unchanged.
Expr right_identity(Op op, DType type) {
  if (op == Op::Sub) op = Op::Add;
  if (op == Op::Div) op = Op::Mul;
  const bool has_one = op == Op::Add || op == Op::Mul || op == Op::Min || op == Op::Max;
  return has_one ? literal(identity_of(op, type)) : Expr();
}

// The Literal that `expr` is for all values of its variables, or null.
Expr uniform_value(const Expr& expr) {
  if (!is_constant(expr)) return {};
  Expr value = rewrite(expr, [](const Expr& node) {
    const Array* table = table_of(node);
    const auto is_first = [&](Scalar element) { return element == table->get(0); };
    return table != nullptr && all_values(*table, is_first) ? literal(table->get(0)) : node;
  });
  return value->kind == ExprKind::Literal ? value : Expr();
}

// An integer constant as the narrower `type`, or null if it does not fit.
Expr narrowed(const Expr& expr, DType type) {
  if (!is_integer(type) || !is_integer(expr->dtype) || byte_size(type) > byte_size(expr->dtype)) {
    return {};
  }
  const Expr& source = expr->kind == ExprKind::Cast ? expr->operands[0] : expr;
  if (source->dtype == type) return is_constant(source) ? source : Expr();
  const auto fits = [&](Scalar value) {
    const Scalar wide = cast(expr->dtype, value);
    return cast(expr->dtype, cast(type, wide)) == wide;
  };
  const Array* table = table_of(source);
  const bool is_exact = table != nullptr ? all_values(*table, fits)
                                         : expr->kind == ExprKind::Literal && fits(expr->value);
  return is_exact ? cast(type, expr) : Expr();
}

// Importers take a zero point from the weights. This puts it back for `int32(w) - zero_point`.
Expr with_zero_point(const Expr& weights, const Expr& meaning) {
  const Expr& wide = meaning->operands[0];
  if ((meaning->op != Op::Sub && meaning->op != Op::Add) || wide->kind != ExprKind::Cast) return {};
  const DType type = wide->operands[0]->dtype;
  const int64_t zero_point = zero_point_for(weights, type).value_or(0);
  if (zero_point == 0) return {};
  const Expr amount = literal(Scalar::from_int(DType::Int32, zero_point));
  return apply(meaning->op, cast(DType::Int32, cast(type, weights + amount)),
               meaning->op == Op::Sub ? amount : -amount);
}

// Other spellings of the same value, with the operation that `meaning` has.
std::vector<Expr> spellings(const Expr& expr, const Expr& meaning) {
  const Op wanted = meaning->op;
  if (const Expr shifted = with_zero_point(expr, meaning)) return {shifted};
  if (expr->kind != ExprKind::Apply || is_unary(expr->op)) return {expr};
  const Expr& left = expr->operands[0];
  const Expr& right = expr->operands[1];
  const bool is_other_sign =
      (wanted == Op::Add && expr->op == Op::Sub) || (wanted == Op::Sub && expr->op == Op::Add);
  if (is_other_sign && is_constant(right)) return {apply(wanted, left, -right)};
  if (wanted == Op::Mul && has_literal(expr, Op::ShiftLeft))
    return {left * apply(Op::ShiftLeft, literal(expr->dtype, 1), right)};
  const bool is_clamp = (expr->op == Op::Max && is_apply(left, Op::Min)) ||
                        (expr->op == Op::Min && is_apply(left, Op::Max));
  if (!is_clamp || left->op != wanted) return {expr};
  const Expr& inner = left->operands[1];
  const Expr is_ordered =
      expr->op == Op::Max ? apply(Op::LessEqual, right, inner) : apply(Op::LessEqual, inner, right);
  if (is_ordered != literal(DType::Bool, 1)) return {expr};
  return {apply(wanted, apply(expr->op, left->operands[0], right), inner)};
}

std::string describe(const Expr& expr) {
  const std::string_view type = name_of(expr->dtype);
  switch (expr->kind) {
    case ExprKind::Literal: return "the number " + spell(expr);
    case ExprKind::Read: return fmt::format("'{}' ({})", expr->tensor->name, type);
    case ExprKind::Load: return fmt::format("'{}' ({})", expr->buffer->name, type);
    case ExprKind::Cast:
      return fmt::format("a cast from {} to {}", name_of(expr->operands[0]->dtype), type);
    case ExprKind::Apply: return fmt::format("the {} operation {}", type, name_of(expr->op));
    case ExprKind::Reduce:
      return fmt::format("a reduction of {} by {}", type,
                         expr->op == Op::Add ? "sum" : name_of(expr->op));
    case ExprKind::IndexValue: return "the value of an axis";
    default: return "a choice between two values";
  }
}

struct Padding {
  Conditions conditions;
  Expr inside, outside;
};

struct State {
  std::unordered_map<Digest, Expr, Digest::Hash> matched;  // By the meaning's node.
  Reading reading;
  std::vector<Padding> paddings;
};
using States = std::vector<State>;

void append(States& states, States more) {
  std::ranges::move(more, std::back_inserter(states));
  states.resize(std::min(states.size(), kMaxAlternatives));
}

class Unifier {
 public:
  explicit Unifier(const Primitive& primitive) : primitive_(primitive) {}

  std::vector<Reading> run(const Expr& expr) {
    FurthestMiss furthest;
    std::vector<Reading> readings;
    const States states = unify(primitive_.result().body, expr, {});
    if (states.empty()) throw Miss(Progress::Formula, reason_, agreed_);
    for (State state : states) {
      try {
        for (const Padding& padding : state.paddings) attribute(padding, state.reading);
        readings.push_back(completed(std::move(state.reading)));
      } catch (const Miss& reason) {
        furthest.add(reason);
      }
    }
    if (readings.empty()) throw Miss(furthest.get());
    return readings;
  }

 private:
  // The difference that is told is the one found after the most has agreed.
  States differ(const Expr& meaning, const Expr& expr, const State& state) {
    const bool is_scalar = meaning->tensor && primitive_.operand_of(meaning).role == Role::Scalar;
    // A table in a scalar's place is the likelier cause than whatever its commuted operation has.
    const int likeness = is_scalar && table_of(expr) != nullptr           ? 4
                         : meaning->kind == expr->kind || meaning->tensor ? 1
                                                                          : 0;
    const int agreed = (2 * static_cast<int>(state.matched.size())) + likeness;
    if (agreed > agreed_ && !is_guessing_) {
      agreed_ = agreed;
      reason_ = fmt::format("it has {}{}, where the primitive has {}{}",
                            table_of(expr) != nullptr ? "the table " : "", describe(expr),
                            is_scalar ? "the one number " : "", describe(meaning));
      if (is_scalar && table_of(expr) != nullptr)
        reason_ +=
            "; make that an operand with a value for each channel, or quantize for the whole "
            "tensor";
    }
    return {};
  }

  States unify(const Expr& meaning, const Expr& expr, State state) {
    if (const auto known = state.matched.find(meaning->digest); known != state.matched.end()) {
      return known->second == expr ? States{std::move(state)} : differ(meaning, expr, state);
    }
    if (expr->kind == ExprKind::If && !is_constant(expr)) return unpad(meaning, expr, state);
    States states = unify_node(meaning, expr, state);
    for (State& next : states) next.matched[meaning->digest] = expr;
    return states;
  }

  States unify_pair(const Expr& meaning, const Expr& left, const Expr& right, const State& state) {
    States states;
    for (State& next : unify(meaning->operands[0], left, state)) {
      append(states, unify(meaning->operands[1], right, std::move(next)));
    }
    return states;
  }

  States unpad(const Expr& meaning, const Expr& choice, State state) {
    Padding padding{choice->indices, choice->operands[0], choice->operands[1]};
    if (padding.inside->kind == ExprKind::Literal && padding.conditions.size() == 1) {
      padding = {{-padding.conditions[0] - 1}, choice->operands[1], choice->operands[0]};
    }
    if (padding.outside->kind != ExprKind::Literal) return differ(meaning, choice, state);
    state.paddings.push_back(padding);
    return unify(meaning, padding.inside, std::move(state));
  }

  States unify_node(const Expr& meaning, const Expr& expr, State state) {
    if (meaning->kind == ExprKind::Read) return bind(meaning, expr, std::move(state));
    if (find_all(meaning, ExprKind::Read).empty()) return equate(meaning, expr, std::move(state));
    if (meaning->kind == ExprKind::Apply) return unify_apply(meaning, expr, state);
    if (meaning->kind == ExprKind::Select) return unify_select(meaning, expr, state);
    if (meaning->kind == ExprKind::Cast && meaning->dtype == expr->dtype) {
      const Expr& operand = meaning->operands[0];
      if (const Expr narrow = narrowed(expr, operand->dtype)) return unify(operand, narrow, state);
    }
    if (meaning->kind != expr->kind || meaning->op != expr->op || meaning->dtype != expr->dtype) {
      return differ(meaning, expr, state);
    }
    state.matched[expr->digest] = expr;  // It counts as agreement.
    return unify(meaning->operands[0], expr->operands[0], std::move(state));
  }

  States bind(const Expr& element, const Expr& expr, State state) {
    if (primitive_.operand_of(element).role == Role::Table)
      return bind_table(element, expr, std::move(state));
    Expr value = expr;
    if (primitive_.operand_of(element).role == Role::Scalar) {
      value = uniform_value(expr);
    } else if (!is_constant(expr) && ((!expr->tensor && !expr->buffer) ||
                                      std::ranges::any_of(expr->indices, &Index::is_checked))) {
      value = {};
    }
    if (!value || value->dtype != element->dtype) return differ(element, expr, state);
    state.reading.values[element->tensor] = value;
    return {std::move(state)};
  }

  States bind_table(const Expr& entry, const Expr& expr, State state) {
    const bool is_table = expr->tensor && expr->tensor->kind == TensorKind::Constant &&
                          expr->tensor->shape == Shape{kTableEntries} &&
                          expr->dtype == entry->dtype && expr->indices[0].is_checked() &&
                          expr->indices[0].terms().size() == 1 &&
                          expr->indices[0] == to_index(value_of(expr->indices[0]), kTableEntries);
    if (!is_table) return differ(entry, expr, state);
    state.reading.values[entry->tensor] = read(expr->tensor, {0});
    return unify(value_of(entry->indices[0]), value_of(expr->indices[0]), std::move(state));
  }

  States equate(const Expr& number, const Expr& expr, State state) {
    const Expr value = uniform_value(expr);
    if (!value || (number->kind == ExprKind::Literal && !is_same_number(number, value))) {
      return differ(number, expr, state);
    }
    if (number->kind != ExprKind::Literal) state.reading.numbers.emplace_back(number, value);
    return {std::move(state)};
  }

  States unify_select(const Expr& meaning, const Expr& expr, const State& state) {
    States states;
    if (expr->kind == ExprKind::Select) {
      for (const State& next : unify_pair(meaning, expr->operands[0], expr->operands[1], state)) {
        append(states, unify(meaning->operands[2], expr->operands[2], next));
      }
    }
    const Expr& flag = meaning->operands[0];
    if (!flag->tensor) return states.empty() ? differ(meaning, expr, state) : states;
    for (const int side : {1, 2}) {
      for (State& next : guess(flag, literal(DType::Bool, side == 1 ? 1 : 0), state)) {
        append(states, unify(meaning->operands[side], expr, std::move(next)));
      }
    }
    return states;
  }

  States unify_apply(const Expr& meaning, const Expr& expr, const State& state) {
    States states;
    for (const Expr& spelled : spellings(expr, meaning)) {
      if (!is_apply(spelled, meaning->op) || spelled->dtype != meaning->dtype) continue;
      State inner = state;
      inner.matched[spelled->digest] = spelled;  // It counts as agreement.
      if (is_unary(meaning->op)) return unify(meaning->operands[0], spelled->operands[0], inner);
      append(states, unify_pair(meaning, spelled->operands[0], spelled->operands[1], inner));
      if (is_commutative(meaning->op) && spelled->operands[0] != spelled->operands[1]) {
        append(states, unify_pair(meaning, spelled->operands[1], spelled->operands[0], inner));
      }
    }
    append(states, leave_out(meaning, expr, state));
    return states.empty() ? differ(meaning, expr, state) : states;
  }

  // The expression may lack an operation, whose other operand is then its identity.
  States leave_out(const Expr& meaning, const Expr& expr, const State& state) {
    States states;
    const Expr identity = right_identity(meaning->op, meaning->dtype);
    for (size_t side = is_commutative(meaning->op) ? 0 : 1; identity && side < 2; ++side) {
      const Expr& kept = meaning->operands[1 - side];
      const Expr& dropped = meaning->operands[side];
      // A tensor can be missing from an epilogue only, or any sum would be one of products.
      const bool is_epilogue =
          primitive_.result().body->has_reduce ? kept->has_reduce : kept->kind == ExprKind::Apply;
      if (!is_epilogue && !indices_in(dropped).empty()) continue;
      for (State& next : guess(dropped, identity, state)) {
        append(states, unify(kept, expr, std::move(next)));
      }
    }
    return states;
  }

  // A guess that is wrong says nothing of the expression.
  States guess(const Expr& meaning, const Expr& value, const State& state) {
    const bool was_guessing = std::exchange(is_guessing_, true);
    States states = unify(meaning, value, state);
    is_guessing_ = was_guessing;
    return states;
  }

  // Finds the operand whose padding gives the same value as the outside of a condition.
  void attribute(const Padding& padding, Reading& reading) const {
    std::string reason;
    for (const Operand& operand : primitive_.operands) {
      const auto bound = reading.values.find(operand.symbol);
      if (operand.role != Role::Tensor || bound == reading.values.end()) continue;
      const Expr element = bound->second;
      if (!holds(padding.inside, element)) continue;
      if (!operand.padding) {
        if (reason.empty() && !is_constant(element)) {
          reason = fmt::format(
              "it is padded, and the primitive's '{}' takes no padding; give that `padding=` if "
              "the function can pad",
              operand.name());
        }
        continue;
      }
      const Expr free =
          padding.outside->dtype == element->dtype ? padding.outside : literal(element->dtype, 0);
      const Expr value =
          operand.padding->tensor
              ? reading.values.try_emplace(operand.padding->tensor, free).first->second
              : operand.padding;
      const Expr outside = without_zero_products(rewrite(padding.inside, [&](const Expr& node) {
        if (node->kind == ExprKind::If)
          return node->operands[node->operands[0] == padding.outside ? 1 : 0];
        return node == element ? value : node;
      }));
      if (is_same_number(outside, padding.outside)) {
        Conditions& conditions = reading.inside[operand.symbol];
        conditions.insert(conditions.end(), padding.conditions.begin(), padding.conditions.end());
        return;
      }
      if (is_apply(outside, Op::Mul) && is_same_number(value, literal(value->dtype, 0))) {
        reason = fmt::format(
            "it skips terms, where the primitive pads '{}' with zeros and multiplies them by what "
            "may be infinite or NaN",
            operand.name());
        continue;
      }
      const bool is_mixed = is_same_number(value, padding.outside);
      reason = fmt::format("its padding has {}, where the primitive pads '{}' with {}",
                           is_mixed ? "several values" : "the value " + spell(padding.outside),
                           operand.name(), spell(value));
    }
    throw Miss(Progress::Axes, reason.empty() ? "it has a condition that is no padding" : reason);
  }

  // What only an epilogue that was not picked reads is zero.
  Reading completed(Reading reading) const {
    for (const Operand& operand : primitive_.operands) {
      if (operand.role != Role::Scalar && operand.role != Role::Tensor) continue;
      reading.values.try_emplace(operand.symbol, literal(operand.symbol->dtype, 0));
    }
    return reading;
  }

  const Primitive& primitive_;
  std::string reason_;
  int agreed_ = -1;
  bool is_guessing_ = false;
};

}  // namespace

std::vector<Reading> unify(const Primitive& primitive, const Expr& expr) {
  return Unifier(primitive).run(expr);
}

}  // namespace plait::accelerator
