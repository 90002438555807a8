#pragma once

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "plait/ir/expr.h"
#include "scope.h"

namespace plait::text {

/// Parses the expressions of one statement or definition, which is how long a label lasts.
class ExprParser {
 public:
  /// `storage` takes the name before a '[', and gives the tensor or the buffer.
  using Storage = std::function<std::variant<Tensor, Buffer>()>;
  ExprParser(Scanner& scanner, Scope<Var>& variables, Storage storage)
      : scanner_(scanner), variables_(variables), storage_(std::move(storage)) {}

  Expr expression(Precedence least = Precedence::Any);
  Index index();
  /// An index of sizes, with labels of its own.
  Index length();
  Conditions conditions();
  /// "[i, j + 1]".
  std::vector<Index> subscripts();
  /// "[4*i + j]".
  Index offset();
  /// Takes "i: 4", appends it to `axes` and brings it into scope.
  void declare_axis(std::vector<Var>& axes);

 private:
  template <class Value>
  using Labels = std::map<std::string_view, Value>;

  bool at_label_definition();
  template <class Value>
  Value define_label(Labels<Value>& labels, const std::function<Value()>& parse);
  template <class Value>
  Value use_label(const Labels<Value>& labels);

  Expr conditional();
  Expr operand();
  Expr untyped_literal();
  Expr access();
  Expr call();
  Expr reduction(Op reducer);
  Expr conversion(DType type);
  bool at_literal();

  Index index_product();
  Index index_operand();
  Index index_call();

  Scanner& scanner_;
  Scope<Var>& variables_;
  Storage storage_;
  Labels<Expr> expr_labels_;
  Labels<Index> index_labels_;
  std::map<std::pair<std::string, Digest>, Var> axes_;
  int depth_ = 0;
};

/// Takes what comes before the `=` of a combining store, if it is next.
std::optional<Op> accept_reducer(Scanner& scanner);

}  // namespace plait::text
