#include "expr_parser.h"

#include <algorithm>
#include <optional>
#include "plait/ir/text.h"

namespace plait::text {
namespace {

// Whatever is printed must parse. A level of the IR takes at most four of text, as in the index
// `2*($2 = ($1 = ...) / 3)`.
constexpr int kMaxNesting = (4 * kMaxExprDepth) + 8;

template <class Enum>
std::optional<Enum> find_by_name(std::string_view name, Enum last) {
  for (int value = 0; value <= static_cast<int>(last); ++value) {
    if (name_of(static_cast<Enum>(value)) == name) return static_cast<Enum>(value);
  }
  return std::nullopt;
}

Expr apply_function(std::string_view function, const std::vector<Expr>& arguments) {
  const std::optional<Op> op = find_by_name(function, Op::LessEqual);
  if (!op && function != "select") fail(ErrorKind::Value, "no function is named {}", function);
  size_t arity = 3;
  if (op) arity = is_unary(*op) ? 1 : 2;
  if (arguments.size() != arity) {
    fail(ErrorKind::Value, "{}: expected {} arguments, got {}", function, arity, arguments.size());
  }
  if (!op) return select(arguments[0], arguments[1], arguments[2]);
  return arity == 1 ? apply(*op, arguments[0]) : apply(*op, arguments[0], arguments[1]);
}

bool is_length(const Index& index) { return index.vars().empty() && !index.is_checked(); }

Index multiply_or_divide(std::string_view symbol, const Index& left, const Index& right) {
  if (symbol == "*") {
    if (left.vars().empty() || right.vars().empty()) return left * right;
    fail(ErrorKind::Value, "expected a constant on one side of '*' in an index");
  }
  if (right.is_constant() ? right.constant() <= 0 : !is_length(right)) {
    fail(ErrorKind::Value, "expected a positive constant after '{}' in an index", symbol);
  }
  return symbol == "/" ? floor_div(left, right) : floor_mod(left, right);
}

Index require_shallow(Index index) {
  if (index.depth() > kMaxExprDepth)
    fail(ErrorKind::Value, "an index nests more than {} deep", kMaxExprDepth);
  return index;
}

}  // namespace

bool ExprParser::at_label_definition() {
  return scanner_.peek().kind == TokenKind::Label && scanner_.peek_second().text == "=";
}

template <class Value>
Value ExprParser::define_label(Labels<Value>& labels, const std::function<Value()>& parse) {
  const Token label = scanner_.take();
  scanner_.expect("=");
  Value value = parse();
  scanner_.blame(label);
  if (!labels.emplace(label.text, value).second)
    fail(ErrorKind::Value, "the label {} is defined twice", label.text);
  return value;
}

template <class Value>
Value ExprParser::use_label(const Labels<Value>& labels) {
  const std::string_view label = scanner_.take().text;
  const auto found = labels.find(label);
  if (found != labels.end()) return found->second;
  fail(ErrorKind::Value, "no {} is labelled {} here",
       std::is_same_v<Value, Index> ? "index" : "value", label);
}

Expr ExprParser::expression(Precedence least) {
  const Nesting nesting(depth_, kMaxNesting);
  if (least == Precedence::Any) {
    if (at_label_definition())
      return define_label<Expr>(expr_labels_, [this] { return expression(); });
    if (scanner_.accept("if")) return conditional();
  }
  Expr left = operand();
  while (true) {
    const auto* infix = std::ranges::find(kInfixes, scanner_.peek().text, &Infix::symbol);
    if (infix == kInfixes.end() || infix->precedence < least) return left;
    const Token symbol = scanner_.take();
    const Expr right = expression(tighter(infix->precedence));
    scanner_.blame(symbol);
    left = infix->is_swapped ? apply(infix->op, right, left) : apply(infix->op, left, right);
    // Comparisons do not chain.
    if (is_comparison(infix->op)) least = tighter(infix->precedence);
  }
}

Expr ExprParser::conditional() {
  const Conditions tests = conditions();
  scanner_.expect("then");
  const Expr then = expression();
  scanner_.expect("else");
  return if_then_else(tests, then, expression());
}

bool ExprParser::at_literal() {
  return scanner_.at("-") ? scanner_.peek_second().is_literal() : scanner_.peek().is_literal();
}

Expr ExprParser::operand() {
  if (at_literal()) return untyped_literal();
  if (scanner_.peek().kind == TokenKind::Label) return use_label(expr_labels_);
  if (scanner_.at("-") || scanner_.at("~")) {
    const Op op = scanner_.take().text == "-" ? Op::Neg : Op::Not;
    return apply(op, expression(Precedence::Unary));
  }
  if (scanner_.accept("(")) {
    Expr inner = expression();
    scanner_.expect(")");
    return inner;
  }
  if (!scanner_.peek().is_name()) scanner_.unexpected("an expression");
  const std::string_view following = scanner_.peek_second().text;
  if (following == "(") return call();
  return following == "[" ? access() : index_value(variables_.take(scanner_));
}

Expr ExprParser::untyped_literal() {
  const std::string_view text =
      scanner_.at("-") ? scanner_.peek_second().text : scanner_.peek().text;
  if (text == "true" || text == "false") return literal(scanner_.number(DType::Bool));
  const bool is_whole = text.find_first_not_of("0123456789") == std::string_view::npos;
  return literal(scanner_.number(is_whole ? DType::Int64 : DType::Float32));
}

Expr ExprParser::access() {
  const auto target = storage_();
  if (const Buffer* buffer = std::get_if<Buffer>(&target)) return load(*buffer, offset());
  return read(std::get<Tensor>(target), subscripts());
}

Expr ExprParser::call() {
  const Token function = scanner_.take();
  scanner_.expect("(");
  const auto* reducer = std::ranges::find(kReducers, function.text, &Reducer::function);
  Expr result;
  if (function.text == "index") {
    result = index_value(index());
  } else if (const std::optional<DType> type = find_by_name(function.text, DType::Float64)) {
    result = conversion(*type);
  } else if (reducer != kReducers.end() && scanner_.peek_second().text == ":") {
    result = reduction(reducer->op);
  } else {
    std::vector<Expr> arguments{expression()};
    while (scanner_.accept(",")) arguments.push_back(expression());
    scanner_.blame(function);
    result = apply_function(function.text, arguments);
  }
  scanner_.expect(")");
  return result;
}

Expr ExprParser::conversion(DType type) {
  // A lone number is read as `type`: float64(0.1) is not a rounded float32.
  Scanner ahead = scanner_;
  ahead.accept("-");
  const bool is_lone = ahead.take().is_literal() && ahead.at(")");
  return is_lone ? literal(scanner_.number(type)) : cast(type, expression());
}

Expr ExprParser::reduction(Op reducer) {
  std::vector<Var> axes;
  while (scanner_.peek_second().text == ":") {
    declare_axis(axes);
    scanner_.expect(",");
  }
  const Expr body = expression();
  for (const Var& axis : axes) variables_.pop(axis.name());
  return reduce(reducer, axes, body);
}

void ExprParser::declare_axis(std::vector<Var>& axes) {
  const std::string name = scanner_.name();
  if (std::ranges::find(axes, name, &Var::name) != axes.end()) {
    fail(ErrorKind::Value, "the axis {} is defined twice", spell_name(name));
  }
  scanner_.expect(":");
  const Index extent = length();
  // Reductions that name an axis alike share it, so a label may be used under both.
  axes.push_back(axes_.try_emplace({name, extent.digest()}, name, extent).first->second);
  variables_.push(name, axes.back());
}

Index ExprParser::length() {
  ExprParser own(scanner_, variables_, storage_);
  own.depth_ = depth_;
  Index result = own.index();
  if (!is_length(result)) fail(ErrorKind::Value, "expected a length of sizes and constants");
  return result;
}

Index ExprParser::index() {
  const Nesting nesting(depth_, kMaxNesting);
  if (at_label_definition()) return define_label<Index>(index_labels_, [this] { return index(); });
  // Summed at once, because a part of a canonical sum need not be canonical.
  std::vector<Term> terms;
  Index constant;
  int64_t sign = 1;
  while (true) {
    const Index part = index_product() * sign;
    terms.insert(terms.end(), part.terms().begin(), part.terms().end());
    constant = constant + part.constant();
    if (!scanner_.at("+") && !scanner_.at("-")) break;
    sign = scanner_.take().text == "+" ? 1 : -1;
  }
  return require_shallow(Index::sum(std::move(terms), constant.constant()));
}

Index ExprParser::index_product() {
  Index left = index_operand();
  while (scanner_.at("*") || scanner_.at("/") || scanner_.at("%")) {
    const Token symbol = scanner_.take();
    const Index right = index_operand();
    scanner_.blame(symbol);
    left = require_shallow(multiply_or_divide(symbol.text, left, right));
  }
  return left;
}

Index ExprParser::index_operand() {
  if (at_literal()) return scanner_.integer();
  if (scanner_.peek().kind == TokenKind::Label) return use_label(index_labels_);
  if (scanner_.accept("-")) {
    const Nesting nesting(depth_, kMaxNesting);
    return -index_operand();
  }
  if (scanner_.accept("(")) {
    Index inner = index();
    scanner_.expect(")");
    return inner;
  }
  if (!scanner_.peek().is_name()) scanner_.unexpected("an index");
  const std::string_view following = scanner_.peek_second().text;
  if (following == "[") scanner_.unexpected("checked(value, extent) around an index that is read");
  return following == "(" ? index_call() : Index(variables_.take(scanner_));
}

Index ExprParser::index_call() {
  if (!scanner_.at("min") && !scanner_.at("max") && !scanner_.at("checked")) {
    scanner_.unexpected("min, max or checked");
  }
  const std::string_view function = scanner_.take().text;
  scanner_.expect("(");
  Index result;
  if (function == "checked") {
    const Expr value = expression();
    if (!is_integer(value->dtype)) {
      fail(ErrorKind::Type, "checked: expected an integer, got {}", name_of(value->dtype));
    }
    scanner_.expect(",");
    const Index extent = index();
    if (!is_length(extent) || extent.range().max < 0)
      fail(ErrorKind::Value, "checked: expected an extent of 0 or more, got {}", to_string(extent));
    result = checked(cast(DType::Int64, value).node(), extent);
  } else {
    const Index left = index();
    scanner_.expect(",");
    result = function == "min" ? min(left, index()) : max(left, index());
  }
  scanner_.expect(")");
  return result;
}

Conditions ExprParser::conditions() {
  Conditions all;
  do {
    Index left = index();
    const auto* infix = std::ranges::find(kInfixes, scanner_.peek().text, &Infix::symbol);
    if (infix == kInfixes.end() || !is_comparison(infix->op)) scanner_.unexpected("a comparison");
    scanner_.take();
    Index right = index();
    if (infix->is_swapped) std::swap(left, right);
    all.push_back(infix->op == Op::Less ? below(left, right) : right - left);
    if (infix->op == Op::Equal) all.push_back(left - right);
  } while (scanner_.accept("and"));
  return all;
}

std::vector<Index> ExprParser::subscripts() {
  std::vector<Index> indices;
  scanner_.list("[", "]", [&] { indices.push_back(index()); });
  return indices;
}

Index ExprParser::offset() {
  scanner_.expect("[");
  Index position = index();
  scanner_.expect("]");
  return position;
}

std::optional<Op> accept_reducer(Scanner& scanner) {
  const auto* reducer = std::ranges::find(kReducers, scanner.peek().text, &Reducer::assignment);
  if (reducer == kReducers.end()) return std::nullopt;
  scanner.take();
  return reducer->op;
}

}  // namespace plait::text
