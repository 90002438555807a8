#include "expr_printer.h"

#include <algorithm>

#include "plait/ir/error.h"
#include "plait/ir/graph.h"
#include "plait/ir/stmt.h"

namespace plait::text {
namespace {

uint64_t magnitude(int64_t value) {
  return value < 0 ? -static_cast<uint64_t>(value) : static_cast<uint64_t>(value);
}

Phrase word(std::string text) { return make_phrase(Precedence::Primary, {std::move(text)}); }

Phrase call(std::string_view function, const std::vector<Phrase>& arguments) {
  Pieces pieces{std::string(function) + '('};
  append_joined(pieces, arguments, ", ");
  pieces.emplace_back(")");
  return make_phrase(Precedence::Primary, std::move(pieces));
}

Phrase literal_phrase(Scalar value) {
  const DType type = value.dtype();
  const Phrase number = word(spell_number(value));
  const bool is_default = type == DType::Bool || type == DType::Int64 || type == DType::Float32;
  return is_default ? number : call(name_of(type), {number});
}

template <class Memo, class Make>
Phrase memoized(Memo& memo, const Digest& digest, const Make& make) {
  Phrase& phrase = memo[digest];
  if (!phrase) phrase = make();
  return phrase;
}

}  // namespace

Phrase ExprPrinter::operator()(const Expr& expr) {
  return memoized(exprs_, expr->digest, [&] { return describe(expr); });
}

Phrase ExprPrinter::operator()(const Index& index) {
  return memoized(indices_, index.digest(), [&] {
    // Free variables are named here, because the order of the terms is arbitrary.
    for (const Var& var : index.vars()) variables_.of(var.id(), var.name());
    return sum(index.terms(), index.constant());
  });
}

Phrase ExprPrinter::operator()(const Conditions& conditions) {
  // Conditions on the same terms come together, the lower bound first.
  std::vector<Phrase> phrases;
  phrases.reserve(conditions.size());
  for (const Index& index : conditions) phrases.push_back(condition(index));
  std::ranges::sort(phrases, [](const Phrase& left, const Phrase& right) {
    const Phrase& left_subject = left->pieces.front().phrase;
    const Phrase& right_subject = right->pieces.front().phrase;
    if (left_subject->hash != right_subject->hash) return comes_before(left_subject, right_subject);
    return comes_before(right, left);
  });
  Pieces pieces;
  append_joined(pieces, phrases, " and ");
  return make_phrase(Precedence::Any, std::move(pieces));
}

Phrase ExprPrinter::subscripts(std::span<const Index> indices) {
  std::vector<Phrase> phrases;
  for (const Index& index : indices) phrases.push_back((*this)(index));
  Pieces pieces{"["};
  append_joined(pieces, phrases, ", ");
  pieces.emplace_back("]");
  return make_phrase(Precedence::Primary, std::move(pieces));
}

std::string ExprPrinter::length(const Index& index) {
  return render({ExprPrinter(variables_, storage_)(index)}).text;
}

std::string ExprPrinter::declare(std::span<const Var> vars) {
  std::string text;
  for (const Var& var : vars) {
    if (!text.empty()) text += ", ";
    text += fmt::format("{}: {}", variables_.of(var.id(), var.name()), length(var.length()));
  }
  return text;
}

Phrase ExprPrinter::describe(const Expr& expr) {
  const auto operand = [&](size_t position) { return (*this)(expr->operands[position]); };
  switch (expr->kind) {
    case ExprKind::Literal: return literal_phrase(expr->value);
    case ExprKind::IndexValue: {
      const Phrase index = (*this)(expr->indices[0]);
      // A copy, so that one label never stands for both an index and a value.
      if (expr->indices[0].as_var()) return make_phrase(Precedence::Primary, index->pieces);
      return call("index", {index});
    }
    case ExprKind::Read: {
      Piece name = storage_.of(expr->tensor->id, expr->tensor->name);
      name.tensor = expr->tensor;
      return make_phrase(Precedence::Primary, {name, subscripts(expr->indices)});
    }
    case ExprKind::Load:
      return make_phrase(Precedence::Primary, {storage_.of(expr->buffer->id, expr->buffer->name),
                                               subscripts(expr->indices)});
    case ExprKind::Cast: return call(name_of(expr->dtype), {operand(0)});
    case ExprKind::Apply: return application(expr);
    case ExprKind::Select: return call("select", {operand(0), operand(1), operand(2)});
    case ExprKind::If:
      return make_phrase(Precedence::Any, {"if ",
                                           (*this)(expr->indices),
                                           " then ",
                                           {operand(0), Precedence::Compare},
                                           " else ",
                                           operand(1)});
    case ExprKind::Reduce: {
      const auto* reducer = std::ranges::find(kReducers, expr->op, &Reducer::op);
      return call(reducer->function, {word(declare(expr->axes)), operand(0)});
    }
  }
  throw InternalError("unknown kind of expression");
}

Phrase ExprPrinter::application(const Expr& expr) {
  std::vector<Phrase> operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) operands.push_back((*this)(operand));

  if (expr->op == Op::Neg || expr->op == Op::Not) {
    return make_phrase(Precedence::Unary,
                       {expr->op == Op::Neg ? "-" : "~", {operands[0], Precedence::Primary}});
  }
  const auto* infix = std::ranges::find(kInfixes, expr->op, &Infix::op);
  if (infix == kInfixes.end()) return call(name_of(expr->op), operands);
  const Precedence level = infix->precedence;
  return make_phrase(level, {{operands[0], is_comparison(expr->op) ? tighter(level) : level},
                             fmt::format(" {} ", infix->symbol),
                             {operands[1], tighter(level)}});
}

Phrase ExprPrinter::describe(const AtomNode& atom) {
  switch (atom.kind) {
    case AtomKind::Var: return word(variables_.of(atom.var.id(), atom.var.name()));
    case AtomKind::Size: return word(variables_.of(atom.size.id(), atom.size.name()));
    case AtomKind::Product: {
      std::vector operands{(*this)(atom.left), (*this)(atom.right)};
      if (comes_before(operands[1], operands[0])) std::swap(operands[0], operands[1]);
      return make_phrase(Precedence::Product,
                         {{operands[0], Precedence::Unary}, "*", {operands[1], Precedence::Unary}});
    }
    case AtomKind::Quotient:
      return make_phrase(Precedence::Product, {{(*this)(atom.left), Precedence::Product},
                                               " / ",
                                               {(*this)(atom.right), Precedence::Unary}});
    case AtomKind::Div:
    case AtomKind::Mod:
      return make_phrase(
          Precedence::Product,
          {{(*this)(atom.left), Precedence::Product},
           fmt::format(" {} {}", atom.kind == AtomKind::Div ? '/' : '%', atom.bound)});
    case AtomKind::Min:
    case AtomKind::Max: {
      std::vector operands{(*this)(atom.left), (*this)(atom.right)};
      const bool has_constant = atom.left.is_constant() || atom.right.is_constant();
      if (has_constant ? atom.left.is_constant() : comes_before(operands[1], operands[0])) {
        std::swap(operands[0], operands[1]);
      }
      return call(atom.kind == AtomKind::Min ? "min" : "max", operands);
    }
    case AtomKind::Checked:
      return call("checked", {(*this)(Expr(atom.value)), atom.right.is_constant()
                                                             ? word(std::to_string(atom.bound))
                                                             : (*this)(atom.right)});
  }
  throw InternalError("unknown kind of atom");
}

Phrase ExprPrinter::sum(std::span<const Term> terms, int64_t constant) {
  if (terms.empty()) return word(std::to_string(constant));

  std::vector<std::pair<int64_t, Phrase>> ordered;
  for (const Term& term : terms) {
    ordered.emplace_back(term.coefficient,
                         memoized(atoms_, term.atom->digest, [&] { return describe(*term.atom); }));
  }
  if (terms.size() == 1 && constant == 0 && terms[0].coefficient == 1) return ordered[0].second;
  std::ranges::sort(ordered, [](const auto& left, const auto& right) {
    if (magnitude(left.first) == magnitude(right.first))
      return comes_before(left.second, right.second);
    return magnitude(left.first) > magnitude(right.first);
  });

  Pieces pieces;
  const auto sign = [&](int64_t value) -> std::string {
    if (pieces.empty()) return value < 0 ? "-" : "";
    return value < 0 ? " - " : " + ";
  };
  for (const auto& [coefficient, atom] : ordered) {
    const bool is_scaled = magnitude(coefficient) != 1;
    const bool has_prefix = is_scaled || (pieces.empty() && coefficient < 0);
    pieces.emplace_back(sign(coefficient) +
                        (is_scaled ? std::to_string(magnitude(coefficient)) + '*' : ""));
    pieces.emplace_back(atom, has_prefix ? Precedence::Unary : Precedence::Product);
  }
  if (constant != 0) pieces.emplace_back(sign(constant) + std::to_string(magnitude(constant)));
  const bool is_one_term = terms.size() == 1 && constant == 0;
  return make_phrase(is_one_term ? Precedence::Product : Precedence::Sum, std::move(pieces));
}

// `larger - smaller + constant >= 0`, with the terms moved so that none is negative.
Phrase ExprPrinter::condition(const Index& index) {
  for (const Var& var : index.vars()) variables_.of(var.id(), var.name());
  std::vector<Term> larger;
  std::vector<Term> smaller;
  for (const auto& [coefficient, atom] : index.terms()) {
    (coefficient > 0 ? larger : smaller).push_back({std::abs(coefficient), atom});
  }
  const auto compare = [](const Phrase& left, const char* relation, const Phrase& right) {
    return make_phrase(Precedence::Compare,
                       {{left, Precedence::Sum}, relation, {right, Precedence::Sum}});
  };
  const int64_t constant = index.constant();
  if (smaller.empty()) return compare(sum(larger, 0), " >= ", sum({}, -constant));
  if (larger.empty()) return compare(sum(smaller, 0), " < ", sum({}, constant + 1));
  if (constant >= 0) return compare(sum(smaller, 0), " <= ", sum(larger, constant));
  return compare(sum(smaller, -(constant + 1)), " < ", sum(larger, 0));
}

}  // namespace plait::text
