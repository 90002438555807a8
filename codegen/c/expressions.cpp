#include "expressions.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include <bit>
#include "plait/ir/error.h"
#include "plait/ir/rewrite.h"
#include "units.h"

namespace plait::codegen::c {
namespace {

// This also keeps parentheses within the depth that compilers accept.
constexpr size_t kMaxOperandLength = 100;

bool is_name(const Code& code) { return code.text.find_first_of(" ([") == std::string::npos; }

Code conditional(std::string_view condition, const Code& then, const Code& otherwise) {
  return {fmt::format("{} ? {} : {}", condition, then.at(Precedence::Comparison), otherwise.text),
          Precedence::Conditional};
}

}  // namespace

ExpressionWriter::ExpressionWriter(Frame& frame, const StmtNode& stmt, Lines& lines)
    : frame_(frame), lines_(&lines), region_(stmt.value) {
  for (const Index* own : {&stmt.begin, &stmt.end, &stmt.index}) sharing_.add(*own);
  for (const Index& condition : stmt.conditions) sharing_.add(condition);
  if (stmt.value) sharing_.add(stmt.value);
}

ExpressionWriter::~ExpressionWriter() {
  for (const std::string& name : temporaries_) frame_.variables.release(name);
}

std::string ExpressionWriter::temporary(DType type) {
  const char* hint = is_float(type) ? "t" : "n";
  return temporaries_.emplace_back(frame_.variables.acquire(hint, type));
}

Code ExpressionWriter::assigned(DType type, const Code& code) {
  if (is_name(code)) return code;
  const std::string name = temporary(type);
  lines_->add(fmt::format("{} = {};", name, code.text));
  return {name};
}

Code ExpressionWriter::value(const Expr& expr) {
  if (expr->kind == ExprKind::Literal) return literal_of(expr->value);
  if (const auto found = named_.find(expr->digest); found != named_.end()) return found->second;
  Code code = compute(expr);
  // Naming each link of a chain of conditions would nest a block in the one before.
  const bool is_link = expr->kind == ExprKind::If && expr == region_;
  if (sharing_.is_shared(expr)) return named_[expr->digest] = assigned(expr->dtype, code);
  return code.text.size() > kMaxOperandLength && !is_link ? assigned(expr->dtype, code) : code;
}

Code ExpressionWriter::compute(const Expr& expr) {
  if (expr->kind == ExprKind::If) return choose(expr);
  if (std::optional<Code> selected = select_scalar(frame_, *this, expr)) return *selected;
  std::vector<Code> operands;
  for (const Expr& operand : expr->operands) operands.push_back(value(operand));
  Library& library = frame_.library;
  switch (expr->kind) {
    case ExprKind::IndexValue: return index(expr->indices[0]);
    case ExprKind::Load: return loaded(expr->dtype, element(expr->buffer, expr->indices[0]));
    case ExprKind::Cast: return library.cast(expr->dtype, expr->operands[0]->dtype, operands[0]);
    case ExprKind::Select:
      return conditional(operands[0].at(Precedence::Comparison), operands[1], operands[2]);
    case ExprKind::Apply:
      if (expr->op == Op::ShiftRight && frame_.facts.is_shift_count(expr->operands[1])) {
        return {fmt::format("({} >> {})", operands[0].at(Precedence::Unary),
                            operands[1].at(Precedence::Unary))};
      }
      if (is_unary(expr->op)) return library.apply(expr->op, expr->operands[0]->dtype, operands[0]);
      return library.apply(expr->op, expr->operands[0]->dtype, operands[0], operands[1]);
    default: throw InternalError("a kernel holds an expression that belongs to the graph");
  }
}

Code ExpressionWriter::choose(const Expr& choice) {
  const std::string condition = test(choice->indices);
  for (const Expr& side : choice->operands) {
    visit(side, [&](const Expr& node) {
      if (!sharing_.is_shared(node) || named_.contains(node->digest)) return;
      const bool is_needed = region_ && certain_.of(region_).contains(node->digest);
      if (is_needed || Sharing::is_worth_speculating(node)) value(node);
    });
  }
  Branch then = branch(choice->operands[0]);
  Branch otherwise = branch(choice->operands[1]);
  if (then.lines.empty() && otherwise.lines.empty()) {
    return conditional(condition, then.result, otherwise.result);
  }
  const std::string result = temporary(choice->dtype);
  for (Branch* side : {&then, &otherwise}) {
    side->lines.add(fmt::format("{} = {};", result, side->result.text));
  }
  lines_->add(fmt::format("if ({}) {{", condition));
  lines_->indent(then.lines);
  lines_->add("} else {");
  lines_->indent(otherwise.lines);
  lines_->add("}");
  return {result};
}

ExpressionWriter::Branch ExpressionWriter::branch(const Expr& expr) {
  Branch side;
  auto named_outside = named_;
  Lines* const lines_outside = std::exchange(lines_, &side.lines);
  const Expr region_outside = std::exchange(region_, expr);
  side.result = value(expr);
  region_ = region_outside;
  lines_ = lines_outside;
  named_ = std::move(named_outside);
  return side;
}

Code ExpressionWriter::element(const Buffer& buffer, const Index& offset) {
  const Code position = index(offset);
  return {fmt::format("{}[{}]", frame_.pointer_to(buffer).at(Precedence::Primary), position.text)};
}

Code ExpressionWriter::loaded(DType type, const Code& element) {
  return type == DType::Bool ? infix(element, "!=", Precedence::Comparison, {"0"}) : element;
}

Code ExpressionWriter::index(const Index& index) {
  std::multimap<int64_t, Atom, std::greater<>> terms;
  for (const auto& [coefficient, node] : index.terms()) terms.emplace(coefficient, node);
  // "7 - i" reads better than "-i + 7".
  const bool constant_leads = terms.empty() || (terms.begin()->first < 0 && index.constant() > 0);
  Code sum = constant_leads ? integer_literal(index.constant()) : Code{};
  for (const auto& [coefficient, node] : terms) {
    const bool leads = sum.text.empty();
    const int64_t factor = leads ? coefficient : std::abs(coefficient);
    Code term = atom(*node);
    if (factor != 1) term = infix(integer_literal(factor), "*", Precedence::Product, term);
    sum = leads ? term : infix(sum, coefficient < 0 ? "-" : "+", Precedence::Sum, term);
  }
  if (constant_leads || index.constant() == 0) return sum;
  return infix(sum, index.constant() < 0 ? "-" : "+", Precedence::Sum,
               integer_literal(std::abs(index.constant())));
}

Code ExpressionWriter::lone_element(Frame& frame, const Buffer& buffer, const Index& offset) {
  Lines none;
  ExpressionWriter writer(frame, {}, none);
  writer.shortens_indices_ = false;
  return writer.element(buffer, offset);
}

Code ExpressionWriter::atom(const AtomNode& node) {
  if (node.var || node.size) return {frame_.name_of(node.var ? node.var : node.size)};
  if (const auto found = named_.find(node.digest); found != named_.end()) return found->second;
  Code code = compute(node);
  // A check has its own statement, so that no `&&` or `?:` around it can skip it.
  if (node.kind == AtomKind::Checked || sharing_.is_shared(node) ||
      (shortens_indices_ && code.text.size() > kMaxOperandLength)) {
    return named_[node.digest] = assigned(frame_.index_type, code);
  }
  return code;
}

Code ExpressionWriter::compute(const AtomNode& node) {
  Library& library = frame_.library;
  const DType type = frame_.index_type;
  if (node.kind == AtomKind::Checked) {
    frame_.can_fail = true;
    const Code position = value(Expr(node.value));
    return library.cast(type, DType::Int64, library.checked(position, index(node.right)));
  }
  const Code left = index(node.left);
  if (node.kind == AtomKind::Min || node.kind == AtomKind::Max) {
    const Op op = node.kind == AtomKind::Min ? Op::Min : Op::Max;
    return library.apply(op, type, left, index(node.right));
  }
  if (node.kind == AtomKind::Product)
    return infix(left, "*", Precedence::Product, index(node.right));
  if (node.kind == AtomKind::Quotient) {
    return infix(library.apply(Op::Max, type, left, integer_literal(0)), "/", Precedence::Product,
                 library.apply(Op::Max, type, index(node.right), integer_literal(1)));
  }
  const bool divides = node.kind == AtomKind::Div;
  if (const auto [least, most] = node.left.range(); least >= 0) {
    // The slots of a ring, which a core with no divider would take long over.
    if (!divides && most < 2 * node.bound &&
        !std::has_single_bit(static_cast<uint64_t>(node.bound)))
      return library.wrap(type, left, node.bound);
    return infix(left, divides ? "/" : "%", Precedence::Product, integer_literal(node.bound));
  }
  return divides ? library.floor_div(type, left, node.bound)
                 : library.floor_mod(type, left, node.bound);
}

std::string ExpressionWriter::test(const Conditions& conditions) {
  std::vector<std::string> tests;
  for (const Index& condition : conditions) {
    const int64_t constant = condition.constant();
    const bool is_upper_bound = std::ranges::all_of(
        condition.terms(), [](const Term& term) { return term.coefficient < 0; });
    const Code side = index(is_upper_bound ? constant - condition : condition - constant);
    tests.push_back(infix(side, is_upper_bound ? "<" : ">=", Precedence::Comparison,
                          integer_literal(is_upper_bound ? constant + 1 : -constant))
                        .text);
  }
  return fmt::to_string(fmt::join(tests, " && "));
}

}  // namespace plait::codegen::c
