// Evaluates expressions, for both interpreters. Each node is looked up once, and becomes a closure.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/ir/array.h"
#include "plait/ir/expr.h"

namespace plait::interpreter {

struct Variable {
  int64_t value = 0;
  uint64_t changed_at = 0;
};

/// One node. If it is shared or reduces, it keeps its value until something that it uses changes,
/// so the cost of a DAG is not that of its tree.
template <class Value>
class Formula {
 public:
  Value operator()() {
    if (!remembers_) return compute_();
    const auto is_newer = [&](const Variable* input) { return input->changed_at > computed_at_; };
    if (std::ranges::any_of(inputs_, is_newer)) {
      value_ = compute_();
      computed_at_ = *clock_;
    }
    return value_;
  }

 private:
  friend class Evaluator;

  std::function<Value()> compute_;
  std::vector<const Variable*> inputs_;
  const uint64_t* clock_ = nullptr;
  bool remembers_ = false;
  uint64_t computed_at_ = 0;
  Value value_{};
};

class Evaluator {
 public:
  /// Says how to fetch the value of a Read or a Load.
  using Fetcher = std::function<std::function<Scalar()>(const Expr& access)>;

  /// `subject` opens error messages.
  Evaluator(std::string subject, Fetcher fetcher)
      : subject_(std::move(subject)), fetcher_(std::move(fetcher)) {}
  // The closures point into it.
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  Formula<Scalar>* prepare(const Expr& expr);
  Formula<int64_t>* prepare(const Index& index);
  std::function<bool()> prepare(const Conditions& conditions);
  Variable* variable(const Var& var) { return &variables_[var.id()]; }

  void assign(Variable* variable, int64_t value) { *variable = {value, ++clock_}; }
  void note_store() { assign(&memory_, 0); }

  /// Gives a function that runs `body` for each value of `axes`, in row-major order.
  std::function<void()> repeat(std::span<const Var> axes, std::function<void()> body);

 private:
  template <class Value>
  using Formulas = std::unordered_map<Digest, Formula<Value>, Digest::Hash>;

  template <class Value, class Node>
  Formula<Value>* find_or_translate(Formulas<Value>& formulas, const Digest& digest,
                                    const VarSet& vars, const Node& node);
  std::function<Scalar()> translate(const Expr& expr);
  std::function<int64_t()> translate(const Index& index);
  std::function<int64_t()> translate(const AtomNode& atom);

  std::string subject_;
  Fetcher fetcher_;
  uint64_t clock_ = 1;
  Variable memory_{.changed_at = 1};
  std::unordered_map<uint64_t, Variable> variables_;
  Formulas<Scalar> exprs_;
  Formulas<int64_t> indices_, atoms_;
};

/// These throw Error unless what the caller gave fits.
void require_input_count(size_t received, size_t expected);
void require_input(const std::string& name, const Array& received, DType dtype, const Shape& shape);

}  // namespace plait::interpreter
